//! An endpoint's RDMA devices, and the queue pair that it makes for each peer on another host.

mod port;
mod selector;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use self::port::ChosenPort;
pub use self::selector::RdmaSelector;
use crate::link::{RdmaEnd, Setup};
use crate::sys::rdma::{Adapter, Port, open_adapters};

/// The devices are opened when they are first needed.
pub struct Rdma {
    selector: RdmaSelector,
    adapters: OnceLock<Vec<Arc<dyn Adapter>>>,
    /// Each device's name and ports at the first choice. All later choices are made from these, so
    /// that an outage moves no link to another network.
    devices: OnceLock<Vec<(String, Vec<Port>)>>,
}

impl Rdma {
    /// Chooses among this host's devices.
    pub fn new(selector: RdmaSelector) -> Self {
        Self { selector, adapters: OnceLock::new(), devices: OnceLock::new() }
    }

    /// Chooses among these.
    pub fn among(adapters: Vec<Arc<dyn Adapter>>, selector: RdmaSelector) -> Self {
        Self { adapters: adapters.into(), ..Self::new(selector) }
    }

    /// Makes sure that a rank at the address `local` can make a link, and says through what.
    pub fn check(&self, local: Option<IpAddr>) -> io::Result<String> {
        let port = self.choose(local)?;
        port.look_up()?;
        port.queue_pair().map(|_| port.route().to_string())
    }

    /// Also starts the task that will connect it, and then call `wake`.
    pub(super) fn open_end(
        &self,
        local: Option<IpAddr>,
        patience: Duration,
        wake: impl FnOnce() + Send + 'static,
    ) -> io::Result<RdmaEnd> {
        let port = self.choose(local)?;
        let (queue_pair, route) = (port.queue_pair()?, port.route().to_string());
        let ((task, begun), (mut report, outcome)) = (oneshot::channel(), oneshot::channel());
        tokio::spawn(async move {
            let Ok(connect) = begun.await else { return };
            tokio::select! {
                outcome = port.connect(connect, patience) => {
                    let _ = report.send(outcome);
                    wake();
                }
                () = report.closed() => {}
            }
        });
        Ok(RdmaEnd { queue_pair, route, patience, setup: Setup::new(task, outcome) })
    }

    fn choose(&self, local: Option<IpAddr>) -> io::Result<ChosenPort> {
        let adapters = self.adapters()?;
        let no_route = |why| io::Error::new(ErrorKind::NotFound, why);
        let devices = match self.devices.get() {
            Some(devices) => devices,
            None => {
                // A device that has failed or been removed must not hide the others.
                let found: Vec<_> = (adapters.iter())
                    .map(|it| (it.name().to_owned(), it.ports().unwrap_or_default()))
                    .collect();
                self.selector.choose(&found, local).map_err(no_route)?;
                self.devices.get_or_init(|| found)
            }
        };
        let route = self.selector.choose(devices, local).map_err(no_route)?;
        let adapter = adapters.iter().find(|it| it.name() == route.device);
        Ok(ChosenPort::new(adapter.expect("it was listed").clone(), route))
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
