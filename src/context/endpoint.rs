//! What the contexts and requests of one device share: its lock, its settings and its listener.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::address::{System, zones_to_dial};
use allfold_transport::connect::{Config, Rdma};
use allfold_transport::progress::Core;
use allfold_transport::sys::{self, LocalStream};
use allfold_transport::{Device, EndpointId, EndpointInfo};

use crate::algorithm::Algorithm;
use crate::bootstrap::{self, Listener};
use crate::execute::{Executor, Locked, Recorder};
use crate::status::Phase;
use crate::{Error, Operation, Options, Result, Transport};

/// How long a rendezvous waits for a host to refuse a connection.
const PROBE_LIMIT: Duration = Duration::from_millis(500);

pub(super) struct Endpoint {
    device: Device<Executor>,
    rdma: Option<Arc<Rdma>>,
    pub options: Options,
    pub algorithm: Option<Algorithm>,
}

impl Endpoint {
    pub fn start(options: &Options) -> Result<Self> {
        let selector = options.rdma_selector()?;
        let rdma = (options.transport == Transport::Rdma).then(|| Arc::new(Rdma::new(selector)));
        let config = Config {
            id: EndpointId(sys::random()),
            host_id: bootstrap::host_id(options),
            peer_timeout: options.peer_timeout,
            shared_memory: options.transport != Transport::Tcp,
            rdma: rdma.clone(),
            streams: options.streams,
            zero_copy: options.zero_copy,
            reconnect: options.reconnect,
            secret: options.secret.clone(),
            tls: options.tls.clone(),
        };
        let record = |directory: &PathBuf| {
            let action = format!("write a trace to ALLFOLD_TRACE={}", directory.display());
            Recorder::create(directory, config.host_id.clone(), options.job_id.clone())
                .map_err(|error| Error::system(action, &error))
        };
        let recorder = options.trace.as_ref().map(record).transpose()?;
        let device = Device::start(config, Executor::new(options.stall_warning, recorder))
            .map_err(|error| Error::system("start a device", &error))?;
        Ok(Self { device, rdma, algorithm: options.forced_algorithm()?, options: options.clone() })
    }

    /// Has `answer` serve each run of `allfold status` on this host.
    pub fn serve_locally(
        &self,
        answer: impl Fn(LocalStream) + Send + Sync + 'static,
    ) -> io::Result<()> {
        self.device.serve_locally(answer)
    }

    /// Returns the peers that did not confirm our goodbye.
    pub fn close(&self) -> Vec<EndpointInfo> {
        // It is dropped last, so that the peers need not wait for the disk.
        let _recorder = self.visit(|core| core.scheduler.take_recorder());
        self.device.close()
    }

    #[inline]
    pub fn lock(&self, operation: Operation) -> Result<Locked<'_>> {
        let Some(guard) = self.device.lock() else { return Err(Error::Forked { operation }) };
        Ok(guard.into())
    }

    /// Runs `work` under the lock, and no user's code after it. `None` in a forked child.
    pub fn visit<T>(&self, work: impl FnOnce(&mut Core<Executor>) -> T) -> Option<T> {
        self.device.visit(work)
    }

    /// Runs a rendezvous, so that `allfold status` shows it and a long one is warned of. `place` is
    /// the rank and the size, if they are known.
    pub fn meet<T>(&self, place: Option<(usize, usize)>, rendezvous: impl FnOnce() -> T) -> T {
        struct End<'a>(&'a Endpoint);

        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.visit(|core| core.scheduler.rendezvous().end());
            }
        }

        let warn_after = self.options.stall_warning;
        self.visit(|core| core.scheduler.rendezvous().begin(place, warn_after, Instant::now()));
        let _end = End(self);
        rendezvous()
    }

    pub fn shares_memory(&self) -> bool {
        self.options.transport != Transport::Tcp
    }
}

impl Listener for Endpoint {
    fn id(&self) -> EndpointId {
        self.device.id()
    }

    fn listen(&self, on: &[IpAddr], ports: Option<RangeInclusive<u16>>) -> Result<Vec<SocketAddr>> {
        drop(self.lock(Operation::RENDEZVOUS)?);
        let within = ports
            .as_ref()
            .map(|ports| format!(" within ALLFOLD_PORTS={}-{}", ports.start(), ports.end()));
        let action = format!("listen on {on:?}{}", within.unwrap_or_default());
        self.device.listen(on, ports).map_err(|error| Error::system(action, &error))
    }

    fn check_rdma(&self, local: Option<IpAddr>) -> Result<Option<String>> {
        let Some(rdma) = &self.rdma else { return Ok(None) };
        drop(self.lock(Operation::RENDEZVOUS)?);
        rdma.check(local).map(Some).map_err(|error| Error::system("use RDMA", &error))
    }

    fn note(&self, phase: Phase) {
        self.visit(|core| core.scheduler.rendezvous().note(phase, Instant::now()));
    }

    fn is_refused_by(&self, peer: &EndpointInfo) -> bool {
        let connect = |address| TcpStream::connect_timeout(address, PROBE_LIMIT);
        let zones = peer.addresses.first().map(|&address| zones_to_dial(&System, address, &[]));
        let mut errors = zones.iter().flatten().map_while(|address| connect(address).err());
        errors.any(|error| error.kind() == ErrorKind::ConnectionRefused)
    }
}
