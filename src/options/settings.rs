//! Every setting, as a typed field.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use allfold_transport::connect::DEFAULT_PEER_TIMEOUT;

use super::launcher::Launch;
use super::text::Expected;
use super::validate::is_auto;
use super::variables::Variables;
use super::{LogLevel, Secret, StoreUrl, Tls, ZeroCopy, text};
use crate::{Precision, Result};

/// How a process joins a job. Each field names the variable that sets it.
///
/// ```
/// let mut options = allfold::Options::from_env()?;
/// options.timeout = std::time::Duration::from_secs(60);
/// # Ok::<(), allfold::Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// This process's rank: `RANK`, or the launcher's own variable. The default is 0.
    pub rank: usize,
    /// The number of ranks: `WORLD_SIZE`, or the launcher's own variable. The default is 1.
    pub size: usize,
    /// `ALLFOLD_STORE`: a store that is already there. Without one, rank 0 hosts its own.
    pub store: Option<StoreUrl>,
    /// `MASTER_ADDR`: the name or address of rank 0's host.
    pub master_addr: Option<String>,
    /// `MASTER_PORT`: the port of the store that rank 0 hosts.
    pub master_port: Option<u16>,
    /// `ALLFOLD_TRANSPORT`: which kinds of link to use.
    pub transport: Transport,
    /// `ALLFOLD_RDMA_DEVICE`: the device, port and GID index for [`Transport::Rdma`], as in `mlx5_0`,
    /// `mlx5_0:1` or `mlx5_0:1:3`. The default is an active port, and on RoCE the v2 GID of this
    /// rank's address.
    pub rdma_device: Option<String>,
    /// `ALLFOLD_INTERFACE`, else `GLOO_SOCKET_IFNAME`: where to listen, as names, prefixes,
    /// addresses and CIDR ranges separated by commas. Those after a `^` are excluded.
    pub interface: Option<String>,
    /// `ALLFOLD_ADVERTISE`: the `host` or `host:port` that peers should dial.
    pub advertise: Option<String>,
    /// `ALLFOLD_PORTS`: the ports that may be listened on. The default is any free one.
    pub ports: Option<RangeInclusive<u16>>,
    /// `ALLFOLD_TIMEOUT`: the limit of an operation or a rendezvous. The default is 30 minutes, and
    /// [`Duration::MAX`] is no limit.
    pub timeout: Duration,
    /// `ALLFOLD_PEER_TIMEOUT`: how soon a vanished host is given up. The default is 30 seconds.
    pub peer_timeout: Duration,
    /// `ALLFOLD_JOB_ID`, else the launcher's id: tells apart jobs that share a store.
    pub job_id: Option<String>,
    /// `ALLFOLD_SECRET`: what a process must know to join.
    pub secret: Option<Secret>,
    /// `ALLFOLD_TLS_CERT`, `ALLFOLD_TLS_KEY` and `ALLFOLD_TLS_CA`. It needs the feature `tls`.
    pub tls: Option<Tls>,
    /// `ALLFOLD_HOST_ID`: ranks with different values are treated as on different hosts.
    pub host_id: Option<String>,
    /// `ALLFOLD_PRECISION`: how reductions of floats round.
    pub precision: Precision,
    /// `ALLFOLD_ALGORITHM`: the algorithm to use wherever it applies.
    pub algorithm: Option<String>,
    /// `ALLFOLD_STREAMS`: the fewest TCP connections to each peer. The default is 1. A link between
    /// hosts opens more by itself if the kernel's buffers keep these from filling it.
    pub streams: usize,
    /// `ALLFOLD_ZERO_COPY`: whether large sends avoid a copy.
    pub zero_copy: ZeroCopy,
    /// `ALLFOLD_RECONNECT`: whether a connection between hosts is made again after a reset, with no
    /// call noticing. The default is on. A link does so only if both its ends have it on.
    pub reconnect: bool,
    /// `ALLFOLD_LOG`: prints allfold's events of this level and above to standard error, unless the
    /// program has a `tracing` subscriber, which then gets them.
    pub log: Option<LogLevel>,
    /// `ALLFOLD_STALL_WARNING`: how long a call or a rendezvous waits before a warning is logged that
    /// names the late ranks. The default is 60 seconds, and [`Duration::MAX`] is never.
    pub stall_warning: Duration,
    /// `ALLFOLD_TRACE`: the directory in which to record every call, for `allfold trace`.
    pub trace: Option<PathBuf>,
    /// `ALLFOLD_NCCL_PATH`: NCCL's library, or its directory. The default is the `libnccl.so.2` that
    /// the system's loader finds. Only the feature `nccl` reads it.
    pub nccl_path: Option<PathBuf>,
    /// `ALLFOLD_ERROR_FILE`: where `allfold run` wants the first error that blames another rank.
    pub(crate) error_file: Option<PathBuf>,
    pub(crate) launch: Launch,
}

/// Which kinds of link ranks use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory within a host, and TCP between hosts.
    #[default]
    Auto,
    /// TCP everywhere.
    Tcp,
    /// Shared memory within a host, and InfiniBand or RoCE between hosts. It needs Linux and the
    /// feature `rdma`.
    Rdma,
}

impl Default for Options {
    /// A world of one, whatever the environment says.
    fn default() -> Self {
        Self {
            rank: 0,
            size: 1,
            store: None,
            master_addr: None,
            master_port: None,
            transport: Transport::Auto,
            rdma_device: None,
            interface: None,
            advertise: None,
            ports: None,
            timeout: Duration::from_secs(30 * 60),
            peer_timeout: DEFAULT_PEER_TIMEOUT,
            job_id: None,
            secret: None,
            tls: None,
            host_id: None,
            precision: Precision::Fast,
            algorithm: None,
            streams: 1,
            zero_copy: ZeroCopy::Auto,
            reconnect: true,
            log: None,
            stall_warning: Duration::from_secs(60),
            trace: None,
            nccl_path: None,
            error_file: None,
            launch: Launch::default(),
        }
    }
}

impl Options {
    /// Reads the process's environment.
    ///
    /// # Errors
    ///
    /// As [`from_variables`](Self::from_variables).
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var_os(name))
    }

    /// Reads the variables that `lookup` gives. Spaces around a value are dropped, and an empty
    /// value counts as unset. Only the secret may be other than UTF-8.
    ///
    /// # Errors
    ///
    /// [`Error::Setting`](crate::Error::Setting) for a value that cannot be used, and
    /// [`Error::MissingSetting`](crate::Error::MissingSetting) for a variable that another needs.
    pub fn from_variables<V: Into<OsString>>(lookup: impl Fn(&str) -> Option<V>) -> Result<Self> {
        Self::read(&Variables(&|name| lookup(name).map(Into::into)))
    }

    fn read(variables: &Variables) -> Result<Self> {
        let default = Self::default();
        let (rank, size, launch) = Launch::detect(variables)?;
        let duration = |name| variables.parse(name, text::parse_duration);
        let options = Self {
            rank,
            size,
            store: variables.text("ALLFOLD_STORE")?.map(|url| url.parse()).transpose()?,
            master_addr: variables.text("MASTER_ADDR")?,
            master_port: variables.parse("MASTER_PORT", text::parse_port)?,
            transport: variables.parse("ALLFOLD_TRANSPORT", parse_transport)?.unwrap_or_default(),
            rdma_device: variables.text("ALLFOLD_RDMA_DEVICE")?,
            interface: variables.first(&["ALLFOLD_INTERFACE", "GLOO_SOCKET_IFNAME"])?,
            advertise: variables.text("ALLFOLD_ADVERTISE")?,
            ports: variables.parse("ALLFOLD_PORTS", text::parse_ports)?,
            timeout: duration("ALLFOLD_TIMEOUT")?.unwrap_or(default.timeout),
            peer_timeout: duration("ALLFOLD_PEER_TIMEOUT")?.unwrap_or(default.peer_timeout),
            job_id: variables.text("ALLFOLD_JOB_ID")?.or_else(|| launch.job_id.clone()),
            secret: variables.secret("ALLFOLD_SECRET"),
            tls: read_tls(variables)?,
            host_id: variables.text("ALLFOLD_HOST_ID")?,
            precision: variables.parse("ALLFOLD_PRECISION", parse_precision)?.unwrap_or_default(),
            algorithm: (variables.text("ALLFOLD_ALGORITHM")?).filter(|name| !is_auto(name)),
            streams: variables.number("ALLFOLD_STREAMS")?.unwrap_or(default.streams),
            zero_copy: variables.parse("ALLFOLD_ZERO_COPY", parse_zero_copy)?.unwrap_or_default(),
            reconnect: variables
                .parse("ALLFOLD_RECONNECT", parse_switch)?
                .unwrap_or(default.reconnect),
            log: variables.parse("ALLFOLD_LOG", LogLevel::parse)?.flatten(),
            stall_warning: (variables.parse("ALLFOLD_STALL_WARNING", parse_stall_warning)?)
                .unwrap_or(default.stall_warning),
            trace: variables.text("ALLFOLD_TRACE")?.map(PathBuf::from),
            nccl_path: variables.text("ALLFOLD_NCCL_PATH")?.map(PathBuf::from),
            error_file: variables.0("ALLFOLD_ERROR_FILE").map(PathBuf::from),
            launch,
        };
        options.validate()?;
        Ok(options)
    }

    /// For the Python package: leaves MPICH's launcher's channel open until the process exits, so that
    /// mpi4py can use it too.
    #[doc(hidden)]
    pub fn __share_launcher(&mut self) {
        self.launch.shares_pmi = true;
    }

    /// Whether the launcher has put its whole job on this host, and a group of `size` fits in that.
    pub(crate) fn is_one_host(&self, size: usize) -> bool {
        self.launch.local_size == Some(self.size) && size <= self.size
    }
}

fn parse_transport(text: &str) -> Result<Transport, Expected> {
    match text.to_lowercase().as_str() {
        "auto" => Ok(Transport::Auto),
        "tcp" => Ok(Transport::Tcp),
        "rdma" => Ok(Transport::Rdma),
        _ => Err("auto, tcp or rdma"),
    }
}

fn parse_switch(text: &str) -> Result<bool, Expected> {
    match text.to_lowercase().as_str() {
        "on" | "1" | "true" | "yes" => Ok(true),
        "off" | "0" | "false" | "no" => Ok(false),
        _ => Err("on or off"),
    }
}

fn parse_stall_warning(text: &str) -> Result<Duration, Expected> {
    match parse_switch(text) {
        Ok(false) => Ok(Duration::MAX),
        _ => text::parse_duration(text).or(Err("a time such as 60s or 5min, or never")),
    }
}

fn parse_zero_copy(text: &str) -> Result<ZeroCopy, Expected> {
    match parse_switch(text) {
        Ok(is_on) => Ok(if is_on { ZeroCopy::On } else { ZeroCopy::Off }),
        Err(_) if is_auto(text) => Ok(ZeroCopy::Auto),
        Err(_) => Err("auto, on or off"),
    }
}

fn parse_precision(text: &str) -> Result<Precision, Expected> {
    text.parse().map_err(|_| "fast, reproducible, bf16-wire or int8-wire")
}

fn read_tls(variables: &Variables) -> Result<Option<Tls>> {
    const OURS: [&str; 3] = ["ALLFOLD_TLS_CERT", "ALLFOLD_TLS_KEY", "ALLFOLD_TLS_CA"];
    const GLOOS: [&str; 3] = [
        "GLOO_DEVICE_TRANSPORT_TCP_TLS_CERT",
        "GLOO_DEVICE_TRANSPORT_TCP_TLS_PKEY",
        "GLOO_DEVICE_TRANSPORT_TCP_TLS_CA_FILE",
    ];
    for names in [OURS].into_iter().chain(cfg!(feature = "tls").then_some(GLOOS)) {
        if let Some(given) = names.into_iter().find(|name| variables.has(name)) {
            let [certificate, key, ca] = names.map(|name| variables.needed_by(name, given));
            return Ok(Some(Tls::new(certificate?, key?, ca?)));
        }
    }
    Ok(None)
}
