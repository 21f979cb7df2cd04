//! A rank starts listening, and describes itself.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use allfold_transport::address::{
    Advertised, Network, NoAddress, Plan, Published, Route, System, is_loopback_name, localise,
    resolve,
};
use allfold_transport::{EndpointId, EndpointInfo, log, sys, wire};

use crate::status::Phase;
use crate::store::Store;
use crate::{Error, Options, Result};

/// What a rendezvous needs of a device.
pub(crate) trait Listener {
    fn id(&self) -> EndpointId;

    /// A later call returns the same addresses, unless those are on loopback and `on` is not.
    fn listen(&self, on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> Result<Vec<SocketAddr>>;

    /// If RDMA is asked for, makes sure that a rank at `local` can use it, and says through what.
    fn check_rdma(&self, _local: Option<IpAddr>) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether `peer`'s address refuses a connection, which shows that it has exited.
    fn is_refused_by(&self, peer: &EndpointInfo) -> bool;

    /// Records how far this thread's rendezvous has got, for warnings and `allfold status`.
    fn note(&self, _phase: Phase) {}
}

/// What was detected or chosen, and why.
#[derive(Debug, Clone, Default)]
pub(super) struct Notes(pub Vec<(&'static str, String)>);

impl Notes {
    pub fn add(&mut self, topic: &'static str, text: String) {
        log!(INFO, "{topic}: {text}");
        self.0.push((topic, text));
    }
}

/// How a rank reaches the store, which decides the addresses that it publishes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Position {
    pub route: Route,
    /// The address by which it knows the store's host, unless that is loopback.
    pub store: Option<IpAddr>,
}

impl Position {
    /// `name` is what the store's host was called, if that is known.
    pub fn new(store: Option<&dyn Store>, name: Option<&str>, is_one_host: bool) -> Self {
        let server = store.and_then(Store::server_address).map(|it| it.to_canonical());
        let is_beside = match (server, name) {
            (Some(server), _) if !server.is_loopback() && !server.is_unspecified() => false,
            (Some(_), Some(name)) => !is_loopback_name(name),
            // Debian gives a host's own name this address, and nobody types it.
            (server, _) => server == Some(Ipv4Addr::new(127, 0, 1, 1).into()),
        };
        let route = match store.and_then(Store::local_address) {
            _ if is_one_host => Route::OneHost,
            _ if is_beside => Route::BesideStore,
            Some(local) => {
                let addresses = name.map(resolve).unwrap_or_default();
                Route::From { local, both_families: has_both_families(&addresses) }
            }
            None => Route::Unknown,
        };
        Self { route, store: server.filter(|it| !it.is_loopback() && !it.is_unspecified()) }
    }

    /// This position, once `entries` have shown that the job is not on loopback. A rank that reaches
    /// the store through loopback is on its host, so it takes the address by which the others know that.
    pub fn off_loopback(self, entries: &[Entry]) -> Self {
        if !matches!(self.route, Route::From { local, .. } if local.to_canonical().is_loopback()) {
            return self;
        }
        let known: Vec<_> = entries.iter().filter_map(|entry| Some(entry.store?.ip())).collect();
        let interfaces = System.interfaces().unwrap_or_default();
        // Behind a forwarder or a tunnel, none of them is this host's.
        let own = known.iter().find(|&&ip| interfaces.iter().any(|it| it.address == ip));
        let both_families = has_both_families(&known);
        let route = own.map_or(Route::Unknown, |&local| Route::From { local, both_families });
        Self { route, ..self }
    }
}

fn has_both_families(addresses: &[IpAddr]) -> bool {
    addresses.iter().any(IpAddr::is_ipv4) && addresses.iter().any(IpAddr::is_ipv6)
}

/// One rank's row of the address table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub info: EndpointInfo,
    /// What a reader may dial in place of the info's addresses.
    pub alternatives: Vec<SocketAddr>,
    /// [`Position::store`], with no port.
    pub store: Option<SocketAddr>,
}

wire!(struct Entry { info, alternatives, store });

impl Entry {
    /// Starts listening, and returns the entry that publishes the addresses.
    pub fn new(
        listener: &dyn Listener,
        position: Position,
        options: &Options,
        notes: &mut Notes,
    ) -> Result<Self> {
        let plan = plan(position.route, options)?;
        let bound = listener.listen(&plan.listen, options.ports.clone())?;
        let is_planned = bound.iter().all(|it| plan.listen.contains(&it.ip()));
        let reason = if is_planned { plan.reason } else { "the device was listening already" };
        notes.add("listen", format!("{} ({reason})", list(&bound)));

        let Published { addresses, alternatives } = plan.publish(&bound);
        let reason = match (&options.advertise, alternatives.is_empty()) {
            (Some(_), _) => "ALLFOLD_ADVERTISE",
            (None, true) => "where it listens",
            (None, false) => "or whatever suits a peer's own route to the store",
        };
        notes.add("publish", format!("{} ({reason})", list(&addresses)));
        if let Some(route) = listener.check_rdma(addresses.first().map(SocketAddr::ip))? {
            notes.add("rdma", route);
        }
        let store = position.store.map(|address| SocketAddr::new(address, 0));
        Ok(Self { info: info(listener, addresses, options), alternatives, store })
    }

    fn is_on_loopback(&self) -> bool {
        self.alternatives.is_empty() && self.info.addresses.iter().all(|it| it.ip().is_loopback())
    }

    /// The info, for a reader that knows the store's host as `store`.
    pub fn into_info(self, store: Option<IpAddr>) -> EndpointInfo {
        let published =
            Published { addresses: self.info.addresses, alternatives: self.alternatives };
        EndpointInfo { addresses: localise(&published, store), ..self.info }
    }
}

/// Whether one rank has published only loopback, while another may be unable to reach that: it comes
/// to the store over a network, and is on another host or has published more.
pub(super) fn has_unreachable_rank(entries: &[Entry]) -> bool {
    let (local, others): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.is_on_loopback());
    let Some(first) = local.first() else { return false };
    let uses_network = |ranks: &[&Entry]| ranks.iter().any(|it| it.store.is_some());
    let spans_hosts = local.iter().any(|it| it.info.host_id != first.info.host_id);
    uses_network(&others) || spans_hosts && uses_network(&local)
}

pub(super) fn plan(route: Route, options: &Options) -> Result<Plan> {
    let invalid = |name: &str, value: &Option<String>, expected| Error::Setting {
        name: name.to_owned(),
        value: value.clone().unwrap_or_default(),
        expected,
    };
    let advertised = options.advertised()?.map(|(host, port)| {
        Advertised::choose(&host, &resolve(&host), port).ok_or_else(|| {
            let expected = "an address, or a name that resolves here to more than loopback";
            invalid("ALLFOLD_ADVERTISE", &options.advertise, expected.to_owned())
        })
    });
    let filter = options.interface_filter()?;
    Plan::new(&System, route, filter.as_ref(), advertised.transpose()?).map_err(|why| match why {
        NoAddress::Unlisted(error) => Error::system("list the network interfaces", &error),
        NoAddress::NoMatch(all) => {
            let all: Vec<_> =
                all.iter().map(|it| format!("{} ({})", it.name, it.address)).collect();
            let expected = format!("a match among this host's interfaces: {}", all.join(", "));
            invalid("ALLFOLD_INTERFACE", &options.interface, expected)
        }
    })
}

/// Listens, and returns the info that a rendezvous on `store` would have published.
pub(crate) fn own_info(
    listener: &dyn Listener,
    store: Option<&dyn Store>,
    options: &Options,
) -> Result<EndpointInfo> {
    let position = Position::new(store, None, false);
    Ok(Entry::new(listener, position, options, &mut Notes::default())?.info)
}

pub(super) fn info(
    listener: &dyn Listener,
    addresses: Vec<SocketAddr>,
    options: &Options,
) -> EndpointInfo {
    EndpointInfo::new(listener.id(), host_id(options), addresses)
}

/// What ranks compare to tell whether they share a host.
pub(crate) fn host_id(options: &Options) -> String {
    // Machines made from one image often share a name, but never a boot id.
    let detect = || [sys::host_name()].into_iter().chain(super::sys::boot_id()).collect::<Vec<_>>();
    options.host_id.clone().unwrap_or_else(|| detect().join("/"))
}

fn list(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(", ")
}
