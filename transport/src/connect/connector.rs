//! The thread that runs an endpoint's listeners and dials.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;

use super::ConnectionHandler;
use super::accept::{Listener, accept_all};
use super::bind::bind_all;
use super::dial::dial;
use super::endpoint::{Config, Endpoint};
use crate::EndpointInfo;
use crate::sys::{self, Birth};

/// Makes one endpoint's links. It may be used and dropped inside another runtime.
///
/// Dropping it closes its listeners, ends its dials, and waits for a call to the [`ConnectionHandler`]
/// that is under way: so hold no lock that those calls take.
pub struct Connector {
    endpoint: Arc<Endpoint>,
    runtime: Handle,
    stop: Arc<Notify>,
    thread: Option<JoinHandle<()>>,
    birth: Birth,
}

impl Connector {
    /// Reads the TLS files, if any, and starts the thread.
    pub fn start(config: Config, handler: Arc<dyn ConnectionHandler>) -> io::Result<Self> {
        let endpoint = Arc::new(Endpoint::new(config, handler)?);
        let stop = Arc::new(Notify::new());
        let stopped = stop.clone();
        let (started, outcome) = mpsc::channel();
        // The runtime lives and dies on its own thread: tokio forbids dropping one inside another.
        let thread =
            thread::Builder::new().name("allfold-connect".to_owned()).spawn(move || {
                match Builder::new_current_thread().enable_all().build() {
                    Ok(runtime) => {
                        let _ = started.send(Ok(runtime.handle().clone()));
                        runtime.block_on(stopped.notified());
                    }
                    Err(error) => {
                        drop(started.send(Err(io::Error::new(error.kind(), sys::explain(&error)))))
                    }
                }
            })?;
        let runtime = outcome.recv().map_err(io::Error::other)??;
        Ok(Self { endpoint, runtime, stop, thread: Some(thread), birth: Birth::now() })
    }

    /// Listens on each address, on one port if possible, and returns where, in the same order.
    /// The unspecified IPv6 address takes IPv4 too.
    pub fn listen(
        &self,
        on: &[IpAddr],
        ports: Option<RangeInclusive<u16>>,
    ) -> io::Result<Vec<SocketAddr>> {
        let _inside = self.runtime.enter();
        let start = |socket| {
            let listener = Listener::new(socket)?;
            let address = listener.address;
            self.runtime.spawn(accept_all(self.endpoint.clone(), listener));
            Ok(address)
        };
        bind_all(on, ports)?.into_iter().map(start).collect()
    }

    /// Starts to dial `peer`, and never blocks. While the link is wanted, this ends in `attach` or
    /// `dial_failed`.
    pub fn dial(&self, me: Arc<EndpointInfo>, peer: Arc<EndpointInfo>) {
        let endpoint = self.endpoint.clone();
        self.runtime.spawn(async move { dial(&endpoint, &me, &peer).await });
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.birth.is_forked() {
            // The thread did not come along, and waking it would wake the parent's.
            return mem::forget(thread);
        }
        self.stop.notify_one();
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
