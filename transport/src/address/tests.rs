use std::io;
use std::net::{IpAddr, SocketAddr};

use super::*;

struct Host {
    interfaces: &'static [(&'static str, &'static str)],
    default_route: Option<&'static str>,
}

impl Network for Host {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let interface = |&(name, address): &(&str, &str)| Interface {
            name: name.to_owned(),
            index: self.interfaces.iter().position(|it| it.0 == name).unwrap() as u32,
            address: ip(address),
            running: true,
        };
        Ok(self.interfaces.iter().map(interface).collect())
    }

    fn default_route(&self) -> Option<IpAddr> {
        self.default_route.map(ip)
    }
}

const NODE: Host = Host {
    interfaces: &[
        ("lo", "127.0.0.1"),
        ("lo", "::1"),
        ("docker0", "172.17.0.1"),
        ("eth1", "fe80::1"),
        ("eth1", "fd00::5"),
        ("eth1", "10.0.0.5"),
        ("eth10", "10.0.10.5"),
        ("ib0", "10.1.0.5"),
        ("ib1", "10.1.1.5"),
    ],
    default_route: Some("10.0.10.5"),
};

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn from(local: &str) -> Route {
    Route::From { local: ip(local), both_families: false }
}

fn words<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(" ")
}

/// Binds the plan's addresses to ports 1, 2 and so on.
fn publish(plan: &Plan) -> Published {
    let bound: Vec<_> =
        plan.listen.iter().zip(1..).map(|(ip, n)| SocketAddr::new(*ip, n)).collect();
    plan.publish(&bound)
}

#[test]
fn a_rank_listens_only_on_its_route() {
    for (route, expected) in [
        (from("10.1.0.5"), "10.1.0.5"),
        (from("::ffff:10.0.0.5"), "10.0.0.5"),
        (from("fd00::5"), "fd00::5"),
        (from("127.0.0.1"), "127.0.0.1"),
        (from("::1"), "::1"),
        (Route::OneHost, "127.0.0.1"),
        (Route::Unknown, "10.0.10.5"),
    ] {
        let plan = Plan::new(&NODE, route, None, None).unwrap();
        assert_eq!(words(&plan.listen), expected, "{route:?}");
        let dialled = localise(&publish(&plan), Some(ip("10.9.9.9")));
        assert_eq!(dialled, [SocketAddr::new(ip(expected), 1)]);
    }
}

#[test]
fn only_a_job_on_loopback_needs_no_list_of_interfaces() {
    struct Unlistable;
    impl Network for Unlistable {
        fn interfaces(&self) -> io::Result<Vec<Interface>> {
            Err(io::ErrorKind::Unsupported.into())
        }
        fn default_route(&self) -> Option<IpAddr> {
            None
        }
    }
    for (route, filter, expected) in [
        (Route::OneHost, "", Some("127.0.0.1")),
        (Route::Unknown, "::1,127.0.0.2", Some("::1 127.0.0.2")),
        (Route::Unknown, "", None),
        (Route::OneHost, "127.0.0.1,eth0", None),
        (Route::OneHost, "^eth0", None),
    ] {
        let plan = Plan::new(&Unlistable, route, Filter::parse(filter).as_ref(), None);
        assert_eq!(plan.ok().map(|plan| words(&plan.listen)).as_deref(), expected, "{filter}");
    }
}

#[test]
fn without_a_default_route_a_real_interface_beats_a_bridge() {
    let listen = |interfaces| {
        let host = Host { interfaces, default_route: None };
        words(&Plan::new(&host, Route::Unknown, None, None).unwrap().listen)
    };
    assert_eq!(listen(NODE.interfaces), "10.0.0.5");
    assert_eq!(listen(&NODE.interfaces[..3]), "172.17.0.1");
    assert_eq!(listen(&NODE.interfaces[..2]), "127.0.0.1");
}

#[test]
fn a_rank_beside_the_store_is_dialled_where_each_reader_finds_the_store() {
    let plan = Plan::new(&NODE, Route::BesideStore, None, None).unwrap();
    assert_eq!(words(&plan.listen), "0.0.0.0 ::");
    let dialled = |store: Option<&str>| words(&localise(&publish(&plan), store.map(ip)));
    assert_eq!(dialled(Some("10.1.0.5")), "10.1.0.5:1");
    assert_eq!(dialled(Some("172.17.0.1")), "172.17.0.1:1");
    assert_eq!(dialled(Some("fd00::5")), "[fd00::5]:2");
    assert_eq!(dialled(None), "10.0.10.5:1");
}

#[test]
fn a_store_with_both_families_lets_each_reader_use_its_own() {
    let route = Route::From { local: ip("fd00::5"), both_families: true };
    let published = publish(&Plan::new(&NODE, route, None, None).unwrap());
    assert_eq!(words(&localise(&published, Some(ip("10.0.0.1")))), "10.0.0.5:2");
    assert_eq!(words(&localise(&published, Some(ip("fd00::1")))), "[fd00::5]:1");
}

#[test]
fn filters_select_in_order() {
    for (text, expected) in [
        ("eth1", "10.0.0.5"),
        (" ETH1 , ", "10.0.0.5"),
        ("eth1*", "10.0.0.5 10.0.10.5"),
        ("ib,=eth10", "10.1.0.5 10.1.1.5 10.0.10.5"),
        ("ib,ib0,nosuch", "10.1.0.5 10.1.1.5"),
        ("^docker,eth", "10.1.0.5 10.1.1.5"),
        ("^ib, ^eth10", "10.0.0.5 172.17.0.1"),
        ("10.0.0.0/8,^ib,eth10", "10.0.0.5"),
        ("10.1.1.0/24", "10.1.1.5"),
        ("fd00::/8", "fd00::5"),
        ("[fd00::5]", "fd00::5"),
        ("lo", "127.0.0.1"),
        ("lo,ib0", "10.1.0.5"),
        ("127.0.0.2", "127.0.0.2"),
    ] {
        let plan = Plan::new(&NODE, Route::Unknown, Filter::parse(text).as_ref(), None).unwrap();
        assert_eq!(words(&plan.listen), expected, "{text}");
    }
    let plan = Plan::new(&NODE, from("fd00::5"), Filter::parse("eth1").as_ref(), None).unwrap();
    assert_eq!(words(&plan.listen), "fd00::5");
}

#[test]
fn a_filter_that_matches_nothing_lists_what_exists() {
    for text in ["wlan", "=eth", "10.2.0.0/16", "10.0.0.6", "ib,^ib"] {
        let plan = Plan::new(&NODE, Route::Unknown, Filter::parse(text).as_ref(), None);
        assert!(matches!(plan, Err(NoAddress::NoMatch(all)) if all.len() == 9), "{text}");
    }
    for text in [",", "^", "10.0.0.0/33", "eth0/8"] {
        assert_eq!(Filter::parse(text), None, "{text}");
    }
}

#[test]
fn an_advertised_address_is_all_that_is_published() {
    for (route, address, port, listen, published) in [
        (from("10.0.0.5"), "10.1.0.5", None, "10.1.0.5", "10.1.0.5:1"),
        (from("10.0.0.5"), "192.0.2.9", None, "0.0.0.0 ::", "192.0.2.9:1"),
        (Route::BesideStore, "192.0.2.9", Some(80), "0.0.0.0 ::", "192.0.2.9:80"),
        (from("127.0.0.1"), "127.0.0.1", Some(80), "127.0.0.1", "127.0.0.1:80"),
    ] {
        let advertised = Advertised { address: ip(address), port };
        let plan = Plan::new(&NODE, route, None, Some(advertised)).unwrap();
        assert_eq!(words(&plan.listen), listen);
        assert_eq!(words(&localise(&publish(&plan), Some(ip("10.0.0.1")))), published);
    }
}

#[test]
fn a_name_is_not_advertised_as_loopback() {
    let choose = |host, resolved: &[&str]| {
        let resolved: Vec<_> = resolved.iter().copied().map(ip).collect();
        Advertised::choose(host, &resolved, None).map(|it| it.address)
    };
    assert_eq!(choose("node7", &["127.0.1.1"]), None);
    assert_eq!(choose("node7", &["127.0.1.1", "fd00::5", "10.0.0.5"]), Some(ip("10.0.0.5")));
    assert_eq!(choose("LocalHost", &["127.0.0.1"]), Some(ip("127.0.0.1")));
    assert_eq!(resolve("12345"), [] as [IpAddr; 0]);
}

const LINK_LOCAL: Host = Host {
    interfaces: &[
        ("lo", "127.0.0.1"),
        ("docker0", "172.17.0.1"),
        ("veth0", "fe80::d"),
        ("eth0", "fe80::a"),
        ("eth1", "fe80::b"),
        ("eth1.7", "fe80::b"),
    ],
    default_route: None,
};

#[test]
fn a_link_local_address_is_used_where_there_is_no_better_one() {
    for (host, route, filter, expected) in [
        (&LINK_LOCAL, Route::Unknown, "", "fe80::a"),
        (&LINK_LOCAL, from("fe80::b"), "", "fe80::b"),
        (&LINK_LOCAL, Route::Unknown, "eth1,lo", "fe80::b"),
        (&LINK_LOCAL, Route::Unknown, "[fe80::a%eth0]", "fe80::a"),
        (&LINK_LOCAL, Route::Unknown, "eth,docker", "172.17.0.1"),
        (&LINK_LOCAL, Route::BesideStore, "", "0.0.0.0 ::"),
        (&NODE, from("fd00::9"), "eth1,^fd00::/8", "10.0.0.5"),
        (&NODE, from("fe80::1"), "eth1,ib0", "fe80::1 10.1.0.5"),
        (&NODE, Route::Unknown, "fe80::/10", "fe80::1"),
    ] {
        let plan = Plan::new(host, route, Filter::parse(filter).as_ref(), None).unwrap();
        assert_eq!(words(&plan.listen), expected, "{route:?} {filter}");
    }
}

#[test]
fn a_link_local_route_is_only_for_readers_that_have_one() {
    let published = publish(&Plan::new(&NODE, from("fe80::1"), None, None).unwrap());
    for (store, expected) in
        [("fe80::9", "[fe80::1]:1"), ("10.0.0.9", "10.0.0.5:2"), ("fd00::9", "[fd00::5]:3")]
    {
        assert_eq!(words(&localise(&published, Some(ip(store)))), expected);
    }
}

#[test]
fn each_host_gives_a_link_local_address_its_own_zones() {
    let bind = |address: &str| words(&zones_to_bind(&LINK_LOCAL, address.parse().unwrap()));
    assert_eq!(bind("[fe80::b]:1"), "[fe80::b%4]:1 [fe80::b%5]:1");
    assert_eq!((bind("[fe80::9]:1"), bind("[fd00::9]:1")), ("".into(), "[fd00::9]:1".into()));
    for (address, own, expected) in [
        ("[fe80::9%77]:1", "fe80::a", "[fe80::9%3]:1"),
        ("[fe80::d]:1", "fe80::a", "[fe80::d%3]:1 [fe80::d%2]:1"),
        ("[fe80::9]:1", "10.0.0.5", "[fe80::9%3]:1 [fe80::9%4]:1 [fe80::9%5]:1 [fe80::9%2]:1"),
        ("10.0.0.9:1", "fe80::a", "10.0.0.9:1"),
    ] {
        let zones = zones_to_dial(&LINK_LOCAL, address.parse().unwrap(), &[ip(own)]);
        assert_eq!(words(&zones), expected);
    }
}
