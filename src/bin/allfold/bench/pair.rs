//! Times one-sided operations and messages between two ranks, in the patterns of NCCL's benchmark.

use std::time::{Duration, Instant};

use allfold::{Context, DType, Result, Tensor, TensorMut, Window};

use super::buffer::{self, Buffer};
use super::layout::{Layout, Place};
use super::operation::Operation::{self, *};
use super::pattern::Pattern;

const DATA: u32 = 0;
/// The tag of empty messages that say how far a rank has got.
const NOTE: u32 = 1;
const SIGNAL: usize = 0;
/// A get waits for its reply, so a rate needs several at once, each with a buffer of its own.
const MOST_GETS: usize = 64;
const MOST_GET_BYTES: usize = 1 << 20;

/// One rank's side of a pair.
pub struct Pair<'a> {
    context: &'a Context,
    operation: Operation,
    pattern: Pattern,
    partner: usize,
    /// It calls first, and its time counts.
    leads: bool,
    window: Window,
    /// Where the gets go that are in flight beside the one that is checked, and how they share it.
    spare: Box<dyn Buffer>,
    spare_lengths: Vec<usize>,
}

impl<'a> Pair<'a> {
    /// Every rank must call it.
    pub fn new(
        context: &'a Context,
        (operation, pattern): (Operation, Pattern),
        dtype: DType,
        layout: &Layout,
        place: Place,
    ) -> crate::Result<Self> {
        let gets = match (operation, pattern) {
            (Get, Pattern::Throughput) => MOST_GET_BYTES / (layout.count * dtype.size()).max(1),
            _ => 1,
        };
        let spare_lengths = vec![layout.count; gets.clamp(1, MOST_GETS) - 1];
        let len = if operation == SendRecv { 0 } else { layout.count };
        Ok(Self {
            context,
            operation,
            pattern,
            partner: place.partner(),
            leads: place.leads(),
            window: context.window(len, dtype, 1)?,
            spare: buffer::filled(dtype, spare_lengths.iter().sum(), 0.0)?,
            spare_lengths,
        })
    }

    /// Makes the call so many times, and gives its [`outcome`].
    pub fn repeat(
        &mut self,
        input: Tensor<'_>,
        output: &mut dyn Buffer,
        calls: u64,
    ) -> Result<(Duration, u64)> {
        let (rank, is_put) = (self.context.rank(), matches!(self.operation, Put | PutSignal));
        // The own part stands in for one of the buffers.
        if self.operation != SendRecv {
            self.window.put(if is_put { output.tensor() } else { input }, rank, 0)?;
        }
        self.window.fence()?;
        let start = Instant::now();
        match self.pattern {
            Pattern::PingPong => self.take_turns(input, output.tensor_mut(), calls)?,
            _ if !self.leads => self.follow(output.tensor_mut(), calls)?,
            Pattern::Throughput if self.operation == Get => self.stream_gets(output, calls)?,
            _ => self.lead(input, output.tensor_mut(), calls)?,
        }
        let elapsed = start.elapsed();
        // Until this, the target waits in the library, as it does in other libraries' benchmarks.
        if self.leads {
            self.note()?
        } else {
            self.await_note()?
        }
        if is_put {
            self.window.get(output.tensor_mut(), rank, 0)?;
        }
        let signal = self.window.reset_signal(SIGNAL)?;
        Ok(outcome((self.operation, self.pattern), self.leads, calls, (elapsed, signal)))
    }

    #[inline(always)]
    fn call(&self, input: Tensor<'_>, output: TensorMut<'_>) -> Result<()> {
        let (window, partner) = (&self.window, self.partner);
        match self.operation {
            Put => window.put(input, partner, 0),
            Get => window.get(output, partner, 0),
            Signal => window.signal(partner, SIGNAL, 1),
            PutSignal => window.put_signal(input, partner, 0, SIGNAL, 1),
            _ => self.context.send(input, partner, DATA),
        }
    }

    /// Whether the calls up to this one, counted from 1, are to be waited for.
    fn ends_with(&self, call: u64, calls: u64) -> bool {
        self.pattern == Pattern::Ping || call == calls
    }

    fn lead(&self, input: Tensor<'_>, mut output: TensorMut<'_>, calls: u64) -> Result<()> {
        for call in 1..calls + 1 {
            self.call(input, output.reborrow())?;
            if self.ends_with(call, calls) {
                if self.operation == SendRecv { self.await_note()? } else { self.window.flush()? }
            }
        }
        Ok(())
    }

    /// Only messages need their target to take part.
    fn follow(&self, mut output: TensorMut<'_>, calls: u64) -> Result<()> {
        for call in (1..calls + 1).take_while(|_| self.operation == SendRecv) {
            self.context.recv(output.reborrow(), self.partner, DATA)?;
            if self.ends_with(call, calls) {
                self.note()?;
            }
        }
        Ok(())
    }

    fn stream_gets(&mut self, output: &mut dyn Buffer, calls: u64) -> Result<()> {
        let mut buffers = self.spare.pieces(&self.spare_lengths);
        buffers.insert(0, output.tensor_mut());
        for done in (0..calls).step_by(buffers.len()) {
            let round = buffers.iter_mut().take((calls - done) as usize);
            self.context.scope(|scope| {
                round.for_each(|into| {
                    drop(scope.get(&self.window, into.reborrow(), self.partner, 0))
                });
                scope.wait_all()
            })?;
        }
        Ok(())
    }

    fn take_turns(&self, input: Tensor<'_>, mut output: TensorMut<'_>, calls: u64) -> Result<()> {
        let (partner, timeout) = (self.partner, self.context.timeout());
        for turn in 0..2 * calls {
            if turn.is_multiple_of(2) == self.leads {
                self.call(input, output.reborrow())?;
                if matches!(self.operation, Put | Get) {
                    self.window.signal(partner, SIGNAL, 1)?;
                }
            } else if self.operation == SendRecv {
                self.context.recv(output.reborrow(), partner, DATA)?;
            } else {
                self.window.wait_signal(SIGNAL, turn / 2 + 1, &[partner], timeout)?;
            }
        }
        Ok(())
    }

    fn note(&self) -> Result<()> {
        self.context.send(&[0u8; 0], self.partner, NOTE)
    }

    fn await_note(&self) -> Result<()> {
        self.context.recv(&mut [0u8; 0], self.partner, NOTE).map(drop)
    }
}

/// The time that counts for a batch of `calls`, and how far the `signal` is from what they should
/// have added to it.
pub fn outcome(
    (operation, pattern): (Operation, Pattern),
    leads: bool,
    calls: u64,
    (elapsed, signal): (Duration, u64),
) -> (Duration, u64) {
    let is_mutual = pattern == Pattern::PingPong;
    let is_signalled = match operation {
        SendRecv => false,
        Signal | PutSignal => is_mutual || !leads,
        _ => is_mutual,
    };
    let time = if leads { elapsed / if is_mutual { 2 } else { 1 } } else { Duration::ZERO };
    (time, signal.abs_diff(calls * u64::from(is_signalled)))
}
