//! What a link needs of an RDMA device. libibverbs provides it on Linux, and the tests have a model.

use std::fmt;
use std::io;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::{RawBytes, wire};

/// An open RDMA device.
pub trait Adapter: Send + Sync {
    /// Its name, such as `mlx5_0`.
    fn name(&self) -> &str;

    /// Its ports, as they are now.
    fn ports(&self) -> io::Result<Vec<Port>>;

    /// A queue pair that is not yet connected. It has two registered rings of `ring_len` bytes, and
    /// queues of `depth` writes in each direction.
    fn queue_pair(
        self: Arc<Self>,
        port: &Port,
        gid: &Gid,
        ring_len: usize,
        depth: usize,
    ) -> io::Result<Box<dyn QueuePair>>;
}

/// One port of an adapter.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Port {
    /// From 1.
    pub number: u8,
    /// Whether it can carry data.
    pub is_active: bool,
    /// Its local identifier on InfiniBand.
    pub lid: u16,
    /// Its largest packet, as the base-2 logarithm of the bytes less 7.
    pub mtu: u8,
    /// Whether each packet needs a global route header.
    pub is_global: bool,
    /// Its addresses.
    pub gids: Vec<Gid>,
}

/// A global identifier: one of a port's addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// On RoCE, an IP address of the port's interface.
    pub address: Ipv6Addr,
    /// What it can reach.
    pub fabric: Fabric,
}

/// A kind of RDMA network. Two ends must use the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fabric {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, which no router passes.
    RoceV1,
    /// RoCE v2 over IPv4.
    RoceV2Ipv4,
    /// RoCE v2 over IPv6.
    RoceV2Ipv6,
}

wire!(enum Fabric { 0 => InfiniBand {}, 1 => RoceV1 {}, 2 => RoceV2Ipv4 {}, 3 => RoceV2Ipv6 {} });

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2Ipv4 => "RoCE v2 over IPv4",
            Self::RoceV2Ipv6 => "RoCE v2 over IPv6",
        })
    }
}

/// What a peer must know to write to a queue pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueAddress {
    /// The [`Gid::fabric`].
    pub fabric: Fabric,
    /// The [`Gid::address`].
    pub gid: u128,
    /// The [`Port::lid`].
    pub lid: u16,
    /// The [`Port::mtu`].
    pub mtu: u8,
    /// [`Port::is_global`], as 0 or 1.
    pub is_global: u8,
    /// The queue pair's number.
    pub number: u32,
    /// The sequence number of the first packet that it sends.
    pub first_packet: u32,
    /// Where its incoming ring starts.
    pub ring: u64,
    /// The remote key of that ring.
    pub key: u32,
}

wire!(struct QueueAddress { fabric, gid, lid, mtu, is_global, number, first_packet, ring, key });

/// One attempt to connect a queue pair, from this GID of its port. On RoCE it blocks for up to a
/// second, while the kernel looks for the peer's Ethernet address.
pub type Connect = Box<dyn Fn(&Gid) -> io::Result<()> + Send + Sync>;

/// One end of a reliable connection. Its [source](mio::event::Source) is its completion channel.
pub trait QueuePair: mio::event::Source + Send {
    /// What the peer needs for its [`connector`](Self::connector).
    fn address(&self) -> QueueAddress;

    /// The means to make it ready to receive and to send. From then on the device repeats a write
    /// that has no answer for at least `patience`.
    fn connector(&mut self, peer: &QueueAddress, patience: Duration) -> Connect;

    /// Fails if the device has. Such a device may never give another completion.
    fn check_device(&self) -> io::Result<()>;

    /// The ring that writes are taken from.
    fn outgoing(&self) -> RawBytes;

    /// The ring that the peer writes to.
    fn incoming(&self) -> RawBytes;

    /// Starts to copy `range` of the outgoing ring to the same range of the peer's incoming one.
    /// Fewer than `depth` writes must be unfinished, and fewer than `depth` unpolled by the peer.
    fn write(&mut self, range: Range<usize>, immediate: u32) -> io::Result<()>;

    /// The next completion. After an error, the queue pair is of no more use.
    fn poll(&mut self) -> io::Result<Option<Completion>>;

    /// Has the source report the next arrival or error, and with `writes_too` any next completion.
    fn arm(&mut self, writes_too: bool) -> io::Result<()>;

    /// The source may have reported something.
    fn handle_readable(&mut self);
}

/// What a queue pair has finished.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// The oldest unfinished write has reached the peer.
    Written,
    /// A write of the peer's has arrived.
    Arrived {
        /// Its length.
        len: usize,
        /// The number that came with it.
        immediate: u32,
    },
}

/// Opens the InfiniBand and RoCE devices of this host.
pub fn open_adapters() -> io::Result<Vec<Arc<dyn Adapter>>> {
    #[cfg(all(target_os = "linux", feature = "rdma"))]
    return super::os::verbs::open_adapters();
    #[cfg(not(all(target_os = "linux", feature = "rdma")))]
    Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux: unset ALLFOLD_TRANSPORT"))
}
