//! A rank starts listening, and describes itself.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use allfold_transport::address::{
    Advertised, NoAddress, Plan, Published, Route, System, is_loopback_name, localise, resolve,
};
use allfold_transport::{EndpointId, EndpointInfo, sys, wire};

use crate::store::Store;
use crate::{Error, Options, Result};

/// What a rendezvous needs of a device.
pub(crate) trait Listener {
    fn id(&self) -> EndpointId;

    /// Only the first call binds. Later ones return the same addresses.
    fn listen(&self, on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> Result<Vec<SocketAddr>>;

    /// Whether `peer`'s address refuses a connection, which shows that it has exited.
    fn is_refused_by(&self, peer: &EndpointInfo) -> bool;
}

/// What was detected or chosen, and why.
#[derive(Debug, Clone, Default)]
pub(super) struct Notes(pub Vec<(&'static str, String)>);

impl Notes {
    pub fn add(&mut self, topic: &'static str, text: String) {
        tracing::info!("{topic}: {text}");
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
                let both_families =
                    addresses.iter().any(IpAddr::is_ipv4) && addresses.iter().any(IpAddr::is_ipv6);
                Route::From { local, both_families }
            }
            None => Route::Unknown,
        };
        Self { route, store: server.filter(|it| !it.is_loopback() && !it.is_unspecified()) }
    }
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
        let store = position.store.map(|address| SocketAddr::new(address, 0));
        Ok(Self { info: info(listener, addresses, options), alternatives, store })
    }

    /// The info, for a reader that knows the store's host as `store`.
    pub fn into_info(self, store: Option<IpAddr>) -> EndpointInfo {
        let published =
            Published { addresses: self.info.addresses, alternatives: self.alternatives };
        EndpointInfo { addresses: localise(&published, store), ..self.info }
    }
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
