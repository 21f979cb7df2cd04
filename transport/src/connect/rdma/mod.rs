//! An endpoint's RDMA devices, and the queue pair that it makes for each peer on another host.

mod selector;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use self::selector::RdmaSelector;
use self::selector::Route;
use crate::link::{DEPTH, RING_LEN, RdmaEnd};
use crate::sys::rdma::{Adapter, open_adapters};

/// The devices are opened when they are first needed. Their ports are looked at afresh for each link.
pub struct Rdma {
    selector: RdmaSelector,
    adapters: OnceLock<Vec<Arc<dyn Adapter>>>,
}

impl Rdma {
    /// Chooses among this host's devices.
    pub fn new(selector: RdmaSelector) -> Self {
        Self { selector, adapters: OnceLock::new() }
    }

    /// Chooses among these.
    pub fn among(adapters: Vec<Arc<dyn Adapter>>, selector: RdmaSelector) -> Self {
        Self { selector, adapters: adapters.into() }
    }

    /// Makes sure that a rank at the address `local` can make a link, and says through what.
    pub fn check(&self, local: Option<IpAddr>) -> io::Result<String> {
        self.open_end(local, Duration::ZERO).map(|end| end.route)
    }

    pub(super) fn open_end(
        &self,
        local: Option<IpAddr>,
        patience: Duration,
    ) -> io::Result<RdmaEnd> {
        let adapters = self.adapters()?;
        // A device that has failed or been removed must not hide the others.
        let devices: Vec<_> =
            adapters.iter().map(|it| (it.name(), it.ports().unwrap_or_default())).collect();
        let chosen = self.selector.choose(&devices, local);
        let route = chosen.map_err(|why| io::Error::new(ErrorKind::NotFound, why))?;
        let Route { device, port, gid } = route;
        let adapter =
            adapters.iter().find(|it| it.name() == device).expect("it was listed").clone();
        let queue_pair = adapter.queue_pair(port, gid, RING_LEN, DEPTH).map_err(|error| {
            let why = format!("no queue pair on {route}: {}", crate::sys::explain(&error));
            io::Error::new(error.kind(), why)
        })?;
        Ok(RdmaEnd { queue_pair, route: route.to_string(), patience })
    }

    fn adapters(&self) -> io::Result<&[Arc<dyn Adapter>]> {
        match self.adapters.get() {
            Some(adapters) => Ok(adapters),
            None => open_adapters().map(|opened| &self.adapters.get_or_init(|| opened)[..]),
        }
    }
}

impl fmt::Debug for Rdma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rdma").field("selector", &self.selector).finish_non_exhaustive()
    }
}
