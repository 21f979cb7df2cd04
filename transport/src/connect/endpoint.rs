//! What all of one endpoint's handshakes have in common.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::handshake::Protection;
use super::session::Sessions;
use super::{ConnectionHandler, Rdma};
use crate::link::{MAX_STREAMS, RdmaEnd, ZeroCopy};
use crate::security::{Secret, Tls, TlsContext};
use crate::{EndpointId, EndpointInfo, log};

/// How long a host may stay silent, unless a user says otherwise.
pub const DEFAULT_PEER_TIMEOUT: Duration = Duration::from_secs(30);

/// How an endpoint connects.
#[derive(Debug, Clone)]
pub struct Config {
    /// The endpoint. A caller's greeting must name it.
    pub id: EndpointId,
    /// Shared memory is tried only with peers that have the same host id.
    pub host_id: String,
    /// How long a host may stay silent.
    pub peer_timeout: Duration,
    /// Whether to offer and accept shared memory.
    pub shared_memory: bool,
    /// The devices for links to other hosts, in place of TCP. They carry the bytes in the clear.
    pub rdma: Option<Arc<Rdma>>,
    /// How many TCP connections a dial makes at first, up to 64.
    pub streams: usize,
    /// Whether large sends avoid a copy.
    pub zero_copy: ZeroCopy,
    /// Whether a connection to another host is made again after a reset.
    pub reconnect: bool,
    /// What peers must prove that they know.
    pub secret: Option<Secret>,
    /// The files for TLS.
    pub tls: Option<Tls>,
}

pub struct Endpoint {
    pub config: Config,
    pub tls: Option<TlsContext>,
    pub handler: Arc<dyn ConnectionHandler>,
    pub sessions: Sessions,
    /// How many more streams each admitted caller may add.
    streams_left: Mutex<HashMap<EndpointId, usize>>,
}

impl Endpoint {
    pub fn new(config: Config, handler: Arc<dyn ConnectionHandler>) -> io::Result<Self> {
        let tls = config.tls.as_ref().map(TlsContext::load).transpose()?;
        Ok(Self {
            config,
            tls,
            handler,
            sessions: Sessions::default(),
            streams_left: Mutex::default(),
        })
    }

    pub fn protection(&self) -> Protection {
        Protection::new(
            self.tls.is_some(),
            self.config.secret.is_some(),
            self.config.rdma.is_some(),
        )
    }

    /// This end of an RDMA link to `peer`, if there should be one. `local` is our end of the route.
    pub fn open_rdma(
        &self,
        peer: &EndpointInfo,
        local: Option<IpAddr>,
    ) -> io::Result<Option<RdmaEnd>> {
        let rdma = self.config.rdma.as_ref().filter(|_| self.config.host_id != peer.host_id);
        let (handler, id) = (self.handler.clone(), peer.id);
        let wake = move || handler.wake(id);
        rdma.map(|rdma| rdma.open_end(local, self.config.peer_timeout, wake)).transpose()
    }

    pub fn may_share_memory_with(&self, peer: &EndpointInfo) -> bool {
        let why = match (self.config.shared_memory, self.config.host_id == peer.host_id) {
            (true, true) => return true,
            (true, false) if self.config.rdma.is_some() => return false,
            (true, false) => "it is on another host",
            (false, _) => "shared memory is turned off",
        };
        log!(DEBUG, host = peer.host, pid = peer.pid, "using TCP to a peer: {why}");
        false
    }

    /// Nothing resets a connection within a host, and its replay would cost a copy.
    pub fn may_reconnect_to(&self, peer: &EndpointInfo) -> bool {
        self.config.reconnect && self.config.host_id != peer.host_id
    }

    pub fn allow_streams(&self, caller: EndpointId) {
        let mut left = self.streams_left.lock().unwrap_or_else(PoisonError::into_inner);
        left.insert(caller, MAX_STREAMS - 1);
    }

    /// Whether `caller` may add a stream, which is then counted.
    pub fn take_stream(&self, caller: EndpointId) -> bool {
        let mut left = self.streams_left.lock().unwrap_or_else(PoisonError::into_inner);
        left.get_mut(&caller).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

/// The outcome of making or opening shared memory for `peer`, with a failure logged.
pub fn or_tcp<T>(memory: io::Result<T>, peer: &EndpointInfo) -> Option<T> {
    let log = |error: &io::Error| {
        let error = crate::sys::explain(error);
        log!(
            WARN,
            host = peer.host,
            pid = peer.pid,
            "using TCP to a peer: cannot share memory with it: {error}"
        );
    };
    memory.inspect_err(log).ok()
}
