//! The port and GID that a link has been given, which may be down for a while.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::selector::{Route, port_is_down};
use crate::link::{DEPTH, RING_LEN};
use crate::sys::rdma::{Adapter, Connect, Gid, Port, QueuePair};

/// Between two attempts to connect.
const PAUSE: Duration = Duration::from_millis(100);
/// An attempt that seems to take longer was made by a process that was stopped meanwhile.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(2);

pub struct ChosenPort {
    adapter: Arc<dyn Adapter>,
    /// As they were when they were chosen.
    port: Port,
    gid: Gid,
}

impl ChosenPort {
    pub fn new(adapter: Arc<dyn Adapter>, route: Route<'_>) -> Self {
        Self { adapter, port: route.port.clone(), gid: *route.gid }
    }

    pub fn route(&self) -> Route<'_> {
        Route { device: self.adapter.name(), port: &self.port, gid: &self.gid }
    }

    /// The port and the GID as they are now. After an outage, the GID may have another index.
    pub fn look_up(&self) -> io::Result<(Port, Gid)> {
        let (name, number) = (self.adapter.name(), self.port.number);
        let down = |why| io::Error::new(ErrorKind::NetworkDown, why);
        let port = (self.adapter.ports()?.into_iter())
            .find(|port| port.number == number && port.is_active)
            .ok_or_else(|| down(port_is_down(&format!("{name}:{number}"))))?;
        let gid = (port.gids.iter().copied())
            .filter(|gid| (gid.address, gid.fabric) == (self.gid.address, self.gid.fabric))
            .min_by_key(|gid| gid.index != self.gid.index)
            .ok_or_else(|| down("the port no longer has that GID".to_owned()))?;
        Ok((port, gid))
    }

    /// A port that is down can still make one.
    pub fn queue_pair(&self) -> io::Result<Box<dyn QueuePair>> {
        let port = self.look_up().map_or_else(|_| self.port.clone(), |(port, _)| port);
        self.adapter.clone().queue_pair(&port, &self.gid, RING_LEN, DEPTH).map_err(|error| {
            let why = format!("no queue pair on {}: {}", self.route(), crate::sys::explain(&error));
            io::Error::new(error.kind(), why)
        })
    }

    /// Tries for `patience`, since an outage at either end makes an attempt fail.
    pub async fn connect(self, connect: Connect, patience: Duration) -> io::Result<()> {
        let attempt = Arc::new(move || connect(&self.look_up()?.1));
        let mut spent = Duration::ZERO;
        loop {
            let (attempt, began) = (attempt.clone(), Instant::now());
            match spawn_blocking(move || attempt()).await? {
                Err(error) if spent < patience && error.kind() != ErrorKind::InvalidInput => {}
                outcome => return outcome,
            }
            sleep(PAUSE).await;
            spent += began.elapsed().min(LONGEST_ATTEMPT);
        }
    }
}
