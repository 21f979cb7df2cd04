//! From a route and a user's settings to addresses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::network::{Interface, Network, is_link_local, wildcard_like};
use super::{Advertised, Filter};
use crate::wire;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// What the way to the store says of where the peers are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The launcher has put every rank on this host.
    OneHost,
    /// The store is reached from this address.
    From {
        /// This host's end of the route.
        local: IpAddr,
        /// Whether the store's name has both IPv4 and IPv6 addresses, so that peers may use either.
        both_families: bool,
    },
    /// The store's name leads to loopback here, but other hosts may know it by a real address.
    BesideStore,
    /// The store is not on a network.
    Unknown,
}

/// Why no plan could be made.
#[derive(Debug)]
pub enum NoAddress {
    /// The interfaces could not be listed.
    Unlisted(io::Error),
    /// The filter selects none of these.
    NoMatch(Vec<Interface>),
}

/// Where to listen, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    /// The addresses to bind.
    pub listen: Vec<IpAddr>,
    /// Why those, for people to read.
    pub reason: &'static str,
    /// What stands in for a wildcard in what is published.
    best_guess: IpAddr,
    /// Whether each reader should pick the address that suits its own route to the store.
    adaptive: bool,
    advertised: Option<Advertised>,
}

/// What a rank tells its peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Published {
    /// Where to dial it, best first.
    pub addresses: Vec<SocketAddr>,
    /// What [`localise`] may choose from instead. A wildcard stands for the store's host.
    pub alternatives: Vec<SocketAddr>,
}

wire!(struct Published { addresses, alternatives });

impl Plan {
    /// Decides where to listen.
    pub fn new(
        network: &dyn Network,
        route: Route,
        filter: Option<&Filter>,
        advertised: Option<Advertised>,
    ) -> Result<Self, NoAddress> {
        // Windows is slow to list its interfaces, and a job on loopback can do without.
        let is_on_loopback = match filter {
            Some(filter) => filter.names_only_loopback_addresses(),
            None => route == Route::OneHost && advertised.is_none(),
        };
        let interfaces = match is_on_loopback {
            true => Vec::new(),
            false => network.interfaces().map_err(NoAddress::Unlisted)?,
        };
        let local = match route {
            Route::OneHost => Some(LOOPBACK),
            Route::From { local, .. } => Some(local.to_canonical()),
            Route::BesideStore | Route::Unknown => None,
        };
        let guess = || best_guess(network, &interfaces);
        let mut adaptive = false;
        let (listen, reason) = match (filter, advertised, local) {
            (Some(filter), ..) => (filter.select(&interfaces, local), "the interface setting"),
            (_, Some(Advertised { address, port: None }), _)
                if address.is_loopback() || interfaces.iter().any(|it| it.address == address) =>
            {
                (vec![address], "the advertised address is one of this host's")
            }
            (_, Some(Advertised { address, .. }), Some(local))
                if address.is_loopback() && local.is_loopback() =>
            {
                (vec![local], "the job and its forwarder are on loopback")
            }
            (_, Some(_), _) => (wildcards(&interfaces), "a forwarder may deliver to any interface"),
            (.., Some(local)) if route == Route::OneHost => {
                (vec![local], "the launcher has put every rank on this host")
            }
            (.., Some(local)) => {
                let both_families = matches!(route, Route::From { both_families: true, .. });
                let siblings = siblings(&interfaces, local, both_families);
                adaptive = !siblings.is_empty();
                ([local].into_iter().chain(siblings).collect(), "the route to the store")
            }
            _ if route == Route::BesideStore => {
                adaptive = true;
                let reason = "the store's name means loopback here, but other hosts may reach this \
                              one by any address";
                (wildcards(&interfaces), reason)
            }
            _ => (vec![guess()], "the store has no route, so the default route or best interface"),
        };
        let best_guess = match listen.first() {
            None => return Err(NoAddress::NoMatch(interfaces)),
            Some(first) if first.is_unspecified() => local.unwrap_or_else(guess),
            Some(first) => *first,
        };
        Ok(Self { listen, reason, best_guess, adaptive, advertised })
    }

    /// What to publish, given what is `bound`. A listener that was bound under an earlier plan may
    /// have other addresses than this one asks for.
    pub fn publish(&self, bound: &[SocketAddr]) -> Published {
        let concrete = |it: &SocketAddr| match it.ip().is_unspecified() {
            true => (it.is_ipv4() == self.best_guess.is_ipv4())
                .then(|| SocketAddr::new(self.best_guess, it.port())),
            false => Some(*it),
        };
        let mut addresses: Vec<_> = bound.iter().filter_map(concrete).collect();
        addresses.dedup();
        if let (Some(Advertised { address, port }), Some(first)) = (self.advertised, bound.first())
        {
            let same_family = bound.iter().find(|it| it.is_ipv4() == address.is_ipv4());
            let port = port.unwrap_or(same_family.unwrap_or(first).port());
            addresses = vec![SocketAddr::new(address, port)];
        }
        if !self.adaptive {
            return Published { addresses, alternatives: Vec::new() };
        }
        addresses.truncate(1);
        Published { addresses, alternatives: bound.to_vec() }
    }
}

/// Where to dial a rank, for a reader that knows the store's host by the address `store`.
pub fn localise(published: &Published, store: Option<IpAddr>) -> Vec<SocketAddr> {
    let suited = store.and_then(|store| {
        let likeness = |it: &&SocketAddr| {
            (is_link_local(it.ip()) && !is_link_local(store), it.is_ipv4() != store.is_ipv4())
        };
        let found = published.alternatives.iter().min_by_key(likeness)?;
        if found.ip().is_unspecified() && found.is_ipv4() != store.is_ipv4() {
            return None;
        }
        let address = if found.ip().is_unspecified() { store } else { found.ip() };
        Some(vec![SocketAddr::new(address, found.port())])
    });
    suited.unwrap_or_else(|| published.addresses.clone())
}

fn best_guess(network: &dyn Network, interfaces: &[Interface]) -> IpAddr {
    let routed = network.default_route().filter(|it| !is_link_local(*it));
    let likeliest = || interfaces.iter().min_by_key(|it| it.remoteness()).map(|it| it.address);
    routed.or_else(likeliest).unwrap_or(LOOPBACK)
}

/// IPv6's wildcard is left out where it could not be reached, and so perhaps not bound. A link-local
/// address counts only on a host that has no better one.
fn wildcards(interfaces: &[Interface]) -> Vec<IpAddr> {
    let best = interfaces.iter().min_by_key(|it| it.remoteness()).map(|it| it.address);
    let routable = interfaces.iter().map(|it| it.address).filter(|it| !is_link_local(*it));
    let v6 = routable.chain(best).find(|it| it.is_ipv6() && !it.is_loopback());
    [LOOPBACK].into_iter().chain(v6).map(wildcard_like).collect()
}

/// Further addresses of the interface that has `address`, for peers that cannot reach that one:
/// those of the other family, or those beyond the link.
fn siblings(interfaces: &[Interface], address: IpAddr, both_families: bool) -> Vec<IpAddr> {
    let Some(own) = interfaces.iter().find(|it| it.address == address) else { return Vec::new() };
    let is_needed =
        |is_v4: &bool| is_link_local(address) || both_families && *is_v4 != address.is_ipv4();
    let of_family = |is_v4| {
        let mut all = interfaces.iter().filter(|it| it.name == own.name).map(|it| it.address);
        all.find(|it| it.is_ipv4() == is_v4 && !is_link_local(*it))
    };
    [true, false].into_iter().filter(is_needed).filter_map(of_family).collect()
}
