//! Moves a local GPU buffer to or from a link, through a ring of pinned buffers.
//!
//! The caller's stream makes the copies, and the proxy uses the link, so the two overlap. A counter
//! in pinned memory tells the stream how many chunks the proxy has finished with.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::link::{Span, cut};
use super::pinned::{Pages, Pinned, pointer};
use super::proxy::{Direction, Job, Proxy};
use crate::nccl::stream::Event;
use crate::nccl::{Gpu, Stream};
use crate::{Operation, Result};

const CHUNK: usize = 1 << 20;
const SLOTS: usize = 4;

/// A ring for each busy stream, by its id. With one for all, a stream that waits would hold up the others.
#[derive(Default)]
pub(super) struct Staging(Mutex<Vec<(u64, Arc<Mutex<Ring>>)>>);

struct Ring {
    /// The slots, and then the counter.
    pages: Arc<Pages>,
    pinned: Pinned,
    /// The number of the last chunk that was enqueued. They count from 1.
    issued: u64,
    /// Follows the last copy.
    end: Event,
}

/// An access to a range of GPU memory.
pub(super) struct Transfer<'a> {
    pub on: (&'a Gpu, &'a Stream),
    pub proxy: &'a Arc<Proxy>,
    pub operation: Operation,
    pub limit: Duration,
    pub direction: Direction,
    pub place: (usize, usize),
    pub data: Span,
}

impl Staging {
    /// Enqueues a transfer of at least one byte.
    ///
    /// # Safety
    ///
    /// Its data stays valid until its stream has finished it. The stream is not capturing.
    pub unsafe fn enqueue(&self, transfer: &Transfer<'_>) -> Result<()> {
        let ring = self.ring_for(transfer.on, transfer.operation)?;
        let mut ring = ring.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise.
        unsafe {
            match transfer.direction {
                Direction::Put(_) => ring.put(transfer)?,
                Direction::Get => ring.get(transfer)?,
            }
        }
        ring.issued += transfer.data.len.div_ceil(CHUNK) as u64;
        ring.end.record(transfer.on.1, transfer.operation)
    }

    /// The stream's own ring, or else an idle or a new one.
    fn ring_for(
        &self,
        (gpu, stream): (&Gpu, &Stream),
        operation: Operation,
    ) -> Result<Arc<Mutex<Ring>>> {
        let id = stream.id(gpu, operation)?;
        let mut rings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, ring)) = rings.iter().find(|(user, _)| *user == id) {
            return Ok(ring.clone());
        }
        for (user, ring) in rings.iter_mut() {
            // No other thread has it, so none is enqueuing on it.
            if let Some(Ok(unused)) = Arc::get_mut(ring).map(Mutex::get_mut)
                && counter(&unused.pages).load(SeqCst) == unused.issued
                && unused.end.is_reached(operation)?
            {
                *user = id;
                return Ok(ring.clone());
            }
        }
        let pages = Pages::new(SLOTS * CHUNK + size_of::<AtomicU64>())?;
        let (pinned, end) = (pages.pin(gpu, operation)?, Event::new(gpu, operation)?);
        let ring = Arc::new(Mutex::new(Ring { pages, pinned, issued: 0, end }));
        rings.push((id, ring.clone()));
        Ok(ring)
    }
}

/// One chunk of a transfer.
#[derive(Clone, Copy)]
struct Chunk {
    number: u64,
    /// From the start of the transfer.
    offset: usize,
    slot: Span,
}

impl Ring {
    fn chunks(&self, len: usize) -> impl Iterator<Item = Chunk> {
        (self.issued + 1..).zip(cut(len, CHUNK)).map(|(number, range)| {
            let address = self.pages.address() + number % SLOTS as u64 * CHUNK as u64;
            Chunk { number, offset: range.start, slot: Span { address, len: range.len() } }
        })
    }

    unsafe fn put(&self, transfer: &Transfer<'_>) -> Result<()> {
        let Transfer { on: (gpu, stream), operation, data, direction, .. } = *transfer;
        for chunk @ Chunk { number, offset, slot } in self.chunks(data.len) {
            let is_last = offset + slot.len == data.len;
            // SAFETY: the promise of `enqueue`. The wait is for the slot's previous chunk.
            unsafe {
                self.wait_for(transfer, number.saturating_sub(SLOTS as u64))?;
                stream.copy(
                    gpu,
                    operation,
                    (data.address + offset as u64, slot.address),
                    slot.len,
                )?;
                self.submit(
                    transfer,
                    chunk,
                    if is_last { direction } else { Direction::Put(None) },
                )?;
            }
        }
        Ok(())
    }

    unsafe fn get(&self, transfer: &Transfer<'_>) -> Result<()> {
        let Transfer { on: (gpu, stream), operation, data, .. } = *transfer;
        let mut ahead = self.chunks(data.len);
        // SAFETY: the promise of `enqueue`. A slot is refilled only after its copy, in stream order.
        unsafe {
            let fetch = |chunk| self.submit(transfer, chunk, Direction::Get);
            ahead.by_ref().take(SLOTS).try_for_each(fetch)?;
            for Chunk { number, offset, slot } in self.chunks(data.len) {
                self.wait_for(transfer, number)?;
                stream.copy(
                    gpu,
                    operation,
                    (slot.address, data.address + offset as u64),
                    slot.len,
                )?;
                ahead.next().map_or(Ok(()), fetch)?;
            }
        }
        Ok(())
    }

    /// Holds the stream until the proxy has finished with chunk `number`.
    fn wait_for(&self, transfer: &Transfer<'_>, number: u64) -> Result<()> {
        let (Transfer { on: (gpu, stream), operation, .. }, counter) =
            (transfer, counter(&self.pages));
        if counter.load(SeqCst) >= number {
            return Ok(());
        }
        let word = self.pinned.on_device(counter.as_ptr().addr() as u64);
        // SAFETY: a ring is dropped only once the GPU is idle.
        unsafe { stream.wait_for_value(gpu, *operation, word, number) }
    }

    unsafe fn submit(
        &self,
        transfer: &Transfer<'_>,
        chunk: Chunk,
        direction: Direction,
    ) -> Result<()> {
        let Transfer { on, proxy, operation, limit, place: (rank, offset), .. } = *transfer;
        let buffer = Box::new(SlotInUse { pages: self.pages.clone(), number: chunk.number });
        let (place, data) = ((rank, offset + chunk.offset), chunk.slot);
        let job = Job { operation, limit, direction, place, data, buffer: Some(buffer) };
        // SAFETY: the caller's promise, and the job keeps the pages.
        unsafe { proxy.submit_after(on, job) }
    }
}

fn counter(pages: &Pages) -> &AtomicU64 {
    // SAFETY: a ring's pages have that aligned word, and it is only used as an atomic.
    unsafe { AtomicU64::from_ptr(pointer(pages.address()).add(SLOTS * CHUNK).cast()) }
}

/// Dropping it gives the slot back to the stream, so no job that fails or is lost can block one.
struct SlotInUse {
    pages: Arc<Pages>,
    number: u64,
}

impl Drop for SlotInUse {
    fn drop(&mut self) {
        counter(&self.pages).fetch_max(self.number, SeqCst);
    }
}
