//! Serves this rank's part to the ranks that cannot address it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use allfold_transport::wire::Wire;
use allfold_transport::{Extent, SignalAdd};

use super::link::{PIECE, PUT_BYTES, REPLY, REQUEST, Request, Span, cut, garbled};
use super::pinned::{Pages, Pinned};
use super::state::State;
use crate::nccl::{Gpu, Stream};
use crate::{Context, Error, Operation, Result};

const SERVE: Operation = Operation::named("window");

pub(super) struct Server {
    pub state: Arc<State>,
    /// The address of the part, which must outlive [`run`](Self::run).
    pub part: u64,
    /// Only for a part in GPU memory.
    pub buffers: Option<DoubleBuffer>,
}

/// Room for two pieces in pinned memory: one is on the link while the GPU copies the other.
pub(super) struct DoubleBuffer {
    gpu: Gpu,
    stream: Stream,
    pages: Arc<Pages>,
}

impl Server {
    /// Serves `origins` until they have all left, or the window has ended.
    pub fn run(&self, origins: &[usize]) {
        let (patient, mut bytes) = (self.state.group().with_timeout(Duration::MAX), [0u8; 64]);
        let error = loop {
            let served = match patient.recv_any(&mut bytes, origins, REQUEST) {
                Ok(request) => self.serve(request.source, &bytes[..request.bytes]),
                // The watch tells ranks that have left from ranks that have died.
                Err(Error::PeerLost { .. }) => return,
                Err(error) => Err(error),
            };
            if let Err(error) = served {
                break error;
            }
        };
        self.state.fail(SERVE, error);
    }

    fn serve(&self, origin: usize, request: &[u8]) -> Result<()> {
        let (group, map) = (self.state.group(), &self.state.map);
        let request = Request::decode(request).map_err(|it| garbled(group, origin, it.0))?;
        let range =
            admit(&request, map.extents[map.rank]).map_err(|it| garbled(group, origin, it))?;
        let span = Span { address: self.part + range.start as u64, len: range.len() };
        // SAFETY: the span is within the part, and any bytes may be written there.
        unsafe {
            match (&request, &self.buffers) {
                (Request::Put { .. }, Some(buffers)) => buffers.receive(group, origin, span)?,
                (Request::Put { .. }, None) => span.receive(group, origin, PUT_BYTES)?,
                (Request::Get { .. }, Some(buffers)) => buffers.send(group, origin, span)?,
                (Request::Get { .. }, None) => span.send(group, origin, REPLY)?,
                // An origin that is closing may not have waited for the reply.
                (Request::Flush {}, _) => drop(group.send(&[0u8; 0], origin, REPLY)),
            }
        }
        let Request::Put { signal, amount, .. } = request else { return Ok(()) };
        // Before the signal, on which this rank may leave.
        self.state.links.handle_landed(origin);
        match amount {
            0 => Ok(()),
            _ => self.state.add(SERVE, map.rank, SignalAdd { signal: signal as usize, amount }),
        }
    }
}

/// The bytes of the part that a peer's request uses, or what is wrong with the request.
fn admit(request: &Request, extent: Extent) -> Result<Range<usize>, &'static str> {
    match *request {
        Request::Put { signal, amount: 1.., .. } if signal >= extent.signals as u64 => {
            Err("it raised a signal that does not exist")
        }
        Request::Put { offset, len, .. } | Request::Get { offset, len } => {
            let (offset, len) = (offset as usize, len as usize);
            extent
                .holds(offset, len)
                .then(|| offset..offset + len)
                .ok_or("it reached outside a window")
        }
        Request::Flush {} => Ok(0..0),
    }
}

impl DoubleBuffer {
    /// The caller keeps the registration, since the server's thread must not wait for the GPU to idle.
    pub fn new(gpu: &Gpu) -> Result<(Self, Pinned)> {
        let (stream, pages) = (Stream::new(gpu)?, Pages::new(2 * PIECE)?);
        let pinned = pages.pin(gpu, SERVE)?;
        Ok((Self { gpu: gpu.clone(), stream, pages }, pinned))
    }

    /// Each piece of a range of GPU memory: its address there, and its buffer.
    fn pieces(&self, on_device: Span) -> impl Iterator<Item = (u64, Span)> {
        cut(on_device.len, PIECE).enumerate().map(move |(index, range)| {
            let address = self.pages.address() + (index % 2 * PIECE) as u64;
            (on_device.address + range.start as u64, Span { address, len: range.len() })
        })
    }

    /// # Safety
    ///
    /// `on_device` is GPU memory that may be written.
    unsafe fn receive(&self, group: &Context, from: usize, on_device: Span) -> Result<()> {
        let Self { gpu, stream, .. } = self;
        for (index, (address, buffer)) in self.pieces(on_device).enumerate() {
            // SAFETY: the caller's promise. The copy in flight, if any, reads the other buffer.
            unsafe {
                buffer.receive(group, from, PUT_BYTES)?;
                if index > 0 {
                    stream.synchronize(gpu, SERVE)?;
                }
                stream.copy(gpu, SERVE, (buffer.address, address), buffer.len)?;
            }
        }
        if on_device.len == 0 { Ok(()) } else { stream.synchronize(gpu, SERVE) }
    }

    /// # Safety
    ///
    /// `on_device` is GPU memory that may be read.
    unsafe fn send(&self, group: &Context, to: usize, on_device: Span) -> Result<()> {
        let (Self { gpu, stream, .. }, mut filled) = (self, Span::EMPTY);
        // SAFETY: the caller's promise. A buffer is sent after its copy, and during the other's.
        unsafe {
            for (address, buffer) in self.pieces(on_device) {
                stream.copy(gpu, SERVE, (address, buffer.address), buffer.len)?;
                filled.send(group, to, REPLY)?;
                stream.synchronize(gpu, SERVE)?;
                filled = buffer;
            }
            filled.send(group, to, REPLY)
        }
    }
}

#[test]
fn a_peer_cannot_reach_outside_the_part() {
    let admit = |request| admit(&request, Extent { bytes: 10, signals: 1 });
    assert_eq!(admit(Request::Put { offset: 4, len: 6, signal: 0, amount: 1 }), Ok(4..10));
    assert_eq!(admit(Request::Put { offset: 0, len: 0, signal: 9, amount: 0 }), Ok(0..0));
    admit(Request::Put { offset: 0, len: 0, signal: 1, amount: 1 }).unwrap_err();
    for (offset, len) in [(0, 11), (11, 0), (u64::MAX, 2), (2, u64::MAX)] {
        admit(Request::Get { offset, len }).unwrap_err();
        admit(Request::Put { offset, len, signal: 0, amount: 0 }).unwrap_err();
    }
}
