//! Accesses to a part that this rank cannot address, as messages to the part's owner.
//!
//! Each access is a request, and then its bytes in pieces: to the owner for a put, and back for a
//! get. The owner serves the requests of one rank in order.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use allfold_transport::wire::Wire;
use allfold_transport::{SignalAdd, wire};

use super::pinned::pointer;
use crate::nccl::watch::FREE_TAG;
use crate::{Context, DType, Error, Operation, Result, Tensor, TensorMut};

pub(super) const REQUEST: u32 = FREE_TAG;
pub(super) const PUT_BYTES: u32 = FREE_TAG + 1;
pub(super) const REPLY: u32 = FREE_TAG + 2;
/// From a rank that is leaving: how many of the receiver's puts have landed there.
const LANDED: u32 = FREE_TAG + 3;
/// The owner copies one piece to or from its GPU while the next is on the link.
pub(super) const PIECE: usize = 256 << 10;

/// Offsets and lengths count bytes.
#[derive(Debug)]
pub(super) enum Request {
    /// An `amount` of 0 signals nothing.
    Put {
        offset: u64,
        len: u64,
        signal: u64,
        amount: u64,
    },
    Get {
        offset: u64,
        len: u64,
    },
    /// The reply is empty.
    Flush {},
}

wire!(enum Request { 0 => Put { offset, len, signal, amount }, 1 => Get { offset, len }, 2 => Flush {} });

/// A range of host memory.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub address: u64,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self { address: 0, len: 0 };

    fn pieces(self) -> impl Iterator<Item = Self> {
        cut(self.len, PIECE)
            .map(move |it| Self { address: self.address + it.start as u64, len: it.len() })
    }

    /// # Safety
    ///
    /// It is readable.
    pub unsafe fn send(self, group: &Context, to: usize, tag: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        let bytes =
            |it: Self| unsafe { Tensor::from_raw_parts(pointer(it.address), it.len, DType::U8) };
        if self.len <= PIECE {
            return self.pieces().try_for_each(|piece| group.send(bytes(piece), to, tag));
        }
        group.scope(|scope| {
            self.pieces().for_each(|piece| drop(scope.send(bytes(piece), to, tag)));
            scope.wait_all()
        })
    }

    /// # Safety
    ///
    /// It is writable, with any values.
    pub unsafe fn receive(self, group: &Context, from: usize, tag: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        let bytes =
            |it: Self| unsafe { TensorMut::from_raw_parts(pointer(it.address), it.len, DType::U8) };
        let received = match self.len {
            0 => 0,
            1..=PIECE => group.recv(bytes(self), from, tag)?.bytes,
            _ => group.scope(|scope| {
                let all: Vec<_> =
                    self.pieces().map(|it| scope.recv(bytes(it), from, tag)).collect();
                all.iter().map(|piece| Ok(piece.wait()?.bytes)).sum::<Result<usize>>()
            })?,
        };
        if received == self.len {
            Ok(())
        } else {
            Err(garbled(group, from, "it sent too few bytes"))
        }
    }
}

/// `0..len` in ranges of at most `most`.
pub(super) fn cut(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

#[cold]
pub(super) fn garbled(group: &Context, rank: usize, flaw: &str) -> Error {
    let operation = Operation::named("window");
    match group.traffic().into_iter().nth(rank) {
        Some(it) => Error::garbled(operation, it.peer, flaw),
        None => Error::Closed { operation },
    }
}

/// How far the puts between this rank and each other have got.
pub(super) struct Links(Box<[Link]>);

#[derive(Default)]
struct Link {
    /// Its lock keeps the messages of one access together.
    ours: Mutex<Puts>,
    /// How many of the peer's puts have landed here.
    landed: AtomicU64,
}

#[derive(Default)]
struct Puts {
    sent: u64,
    confirmed: u64,
}

impl Links {
    pub fn new(size: usize) -> Self {
        Self((0..size).map(|_| Link::default()).collect())
    }

    fn lock(&self, rank: usize) -> MutexGuard<'_, Puts> {
        self.0[rank].ours.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn handle_landed(&self, origin: usize) {
        self.0[origin].landed.fetch_add(1, SeqCst);
    }

    /// Tells each origin how many of its puts have landed, so that it can flush after this rank has left.
    pub fn leave(&self, group: &Context) {
        for (rank, link) in self.0.iter().enumerate() {
            if let landed @ 1.. = link.landed.load(SeqCst) {
                // It fails if that rank has left first.
                let _ = group.send(&landed.to_le_bytes(), rank, LANDED);
            }
        }
    }

    /// # Safety
    ///
    /// `data` is readable.
    pub unsafe fn put(
        &self,
        group: &Context,
        data: Span,
        (to, offset): (usize, usize),
        add: Option<SignalAdd>,
    ) -> Result<()> {
        let SignalAdd { signal, amount } = add.unwrap_or(SignalAdd::NONE);
        let (offset, len, signal) = (offset as u64, data.len as u64, signal as u64);
        let mut puts = self.lock(to);
        puts.sent += 1;
        group.send(&Request::Put { offset, len, signal, amount }.encode(), to, REQUEST)?;
        // SAFETY: the caller's promise.
        unsafe { data.send(group, to, PUT_BYTES) }
    }

    /// # Safety
    ///
    /// `data` is writable, with any values.
    pub unsafe fn get(
        &self,
        group: &Context,
        data: Span,
        (from, offset): (usize, usize),
    ) -> Result<()> {
        let (_turn, offset, len) = (self.lock(from), offset as u64, data.len as u64);
        group.send(&Request::Get { offset, len }.encode(), from, REQUEST)?;
        // SAFETY: the caller's promise.
        unsafe { data.receive(group, from, REPLY) }
    }

    /// Waits until the puts so far have landed. After an error it still tries the other ranks.
    pub fn flush(&self, group: &Context) -> Result<()> {
        let locked = (0..self.0.len()).map(|rank| (rank, self.lock(rank)));
        let ask = |rank| group.send(&Request::Flush {}.encode(), rank, REQUEST);
        let behind = locked.filter(|(_, puts)| puts.confirmed < puts.sent);
        let asked: Vec<_> = behind.map(|(rank, puts)| (rank, puts, ask(rank))).collect();
        let mut outcome = Ok(());
        for (rank, mut puts, asked) in asked {
            let mut landed = [0; 8];
            match asked.and_then(|()| group.recv(&mut [0u8; 0], rank, REPLY)) {
                Ok(_) => puts.confirmed = puts.sent,
                Err(Error::PeerLost { .. })
                    if group.recv(&mut landed, rank, LANDED).is_ok()
                        && u64::from_le_bytes(landed) == puts.sent =>
                {
                    puts.confirmed = puts.sent;
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

#[test]
fn a_request_has_its_golden_bytes() {
    use allfold_transport::wire::assert_golden;

    assert_golden::<Request>(
        "00 0100000000000000 0200000000000000 0300000000000000 0400000000000000",
        "Put { offset: 1, len: 2, signal: 3, amount: 4 }",
    );
    assert_golden::<Request>("01 0100000000000000 0200000000000000", "Get { offset: 1, len: 2 }");
    assert_golden::<Request>("02", "Flush");
}
