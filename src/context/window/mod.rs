//! One-sided operations.

mod allocate;

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use allfold_transport::SignalAdd;

use super::{Context, Request, Scope, describe};
use crate::execute::{Access, Call, Direct, Method, Signature, WindowMap};
use crate::{DType, Error, Operation, Result, Tensor, TensorMut};

/// How often to look at a signal that peers raise directly, before asking them to wake us.
const SPINS: u32 = 256;

/// Memory that the ranks of a group write and read without its owner taking part.
///
/// Each rank has a *part*: elements of the window's dtype, and 64-bit *signals*. Offsets count
/// elements. Peers may be writing at any time, so no reference to a part is ever given out: a rank
/// reads and writes its own by naming itself. Accesses that race give a mix of old and new bytes.
///
/// It may be used from any thread. Calls have the [time limit](Context::with_timeout) and tag of the
/// handle that [made it](Context::window). Dropping it frees this rank's part, and waits for nobody.
///
/// ```
/// use allfold::{Context, DType};
///
/// let context = Context::from_env()?;
/// let (rank, size) = (context.rank(), context.size());
/// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
///
/// let window = context.window(1, DType::U64, 1)?;
/// window.put_signal(&[rank as u64], next, 0, 0, 1)?;
/// window.wait_signal(0, 1, &[previous], context.timeout())?;
/// let mut got = [0u64];
/// window.get(&mut got, rank, 0)?;
/// assert_eq!(got, [previous as u64]);
/// # Ok::<(), allfold::Error>(())
/// ```
///
/// # Errors
///
/// Those of [any call](Context#errors). [`Error::Refused`] covers another dtype, and a rank, range
/// or signal that does not exist. [`Error::PeerLost`] also covers a rank that has freed its part.
/// Only a failed [`fence`](Self::fence) ends the group. Once the group has ended, a rank can still
/// use its own part. A put that fails leaves any bytes in its range, and signals only if it landed whole.
pub struct Window {
    context: Context,
    map: WindowMap,
}

impl Window {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.map.dtype
    }

    /// How many elements `rank`'s part has, if there is such a rank.
    pub fn len_of(&self, rank: usize) -> Option<usize> {
        Some(self.map.extents.get(rank)?.bytes / self.dtype().size())
    }

    /// Writes `data` at `offset` of rank `to`'s part. When it returns `data` is free, but may not have
    /// landed: follow it with a signal, a [`flush`](Self::flush) or a [`fence`](Self::fence).
    ///
    /// Puts to one rank land in order.
    #[inline]
    pub fn put<'a>(&self, data: impl Into<Tensor<'a>>, to: usize, offset: usize) -> Result<()> {
        self.access(Access::Put { data: Some(data.into()), to, offset, add: None })
    }

    /// Fills `data` from `offset` of rank `from`'s part. It sees this rank's earlier puts.
    #[inline]
    pub fn get<'a>(
        &self,
        data: impl Into<TensorMut<'a>>,
        from: usize,
        offset: usize,
    ) -> Result<()> {
        self.access(Access::Get { data: data.into(), from, offset })
    }

    /// Adds `amount` to a `signal` of rank `to`, wrapping, once this rank's earlier puts to that part
    /// have landed.
    #[inline]
    pub fn signal(&self, to: usize, signal: usize, amount: u64) -> Result<()> {
        self.access(Access::Put {
            data: None,
            to,
            offset: 0,
            add: Some(SignalAdd { signal, amount }),
        })
    }

    /// A [`put`](Self::put) and then a [`signal`](Self::signal), for the cost of one.
    #[inline]
    pub fn put_signal<'a>(
        &self,
        data: impl Into<Tensor<'a>>,
        to: usize,
        offset: usize,
        signal: usize,
        amount: u64,
    ) -> Result<()> {
        let add = Some(SignalAdd { signal, amount });
        self.access(Access::Put { data: Some(data.into()), to, offset, add })
    }

    /// Waits, for at most `timeout`, until this rank's `signal` is at least `threshold`.
    ///
    /// Any rank may raise it, but `from` are those that the wait counts on: it fails if one of them
    /// dies, or once all have left or freed the window.
    pub fn wait_signal(
        &self,
        signal: usize,
        threshold: u64,
        from: &[usize],
        timeout: Duration,
    ) -> Result<()> {
        let access = Access::Wait { signal, threshold, from };
        let is_direct = from.iter().all(|&rank| self.map.regions.mapped(rank).is_some());
        for _ in 0..if is_direct && !self.context.member.group.hosts.crowded { SPINS } else { 1 } {
            if let Direct::Done = self.map.attempt(&access) {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        self.context.with_timeout(timeout).run(Call::Access(&self.map, access)).map(drop)
    }

    /// The value of this rank's `signal`. The puts that came before it can be read.
    pub fn read_signal(&self, signal: usize) -> Result<u64> {
        Ok(self.own_signal("read_signal", signal)?.load(SeqCst))
    }

    /// Sets this rank's `signal` to 0, and returns what it was. No addition falls in between.
    pub fn reset_signal(&self, signal: usize) -> Result<u64> {
        Ok(self.own_signal("reset_signal", signal)?.swap(0, SeqCst))
    }

    /// Waits until all of this rank's earlier puts and signals in the window have landed. If some never
    /// will, every later flush fails too.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.access(Access::Flush)
    }

    /// Waits until every rank's earlier puts and signals in the window have landed. It is a
    /// collective: a [`flush`](Self::flush) and then a barrier, each with the time limit.
    pub fn fence(&self) -> Result<()> {
        if let Err(error) = self.flush() {
            self.end_group(&error);
            return Err(error);
        }
        self.context.run(describe::barrier_as(Signature::new(Method::Fence))).map(drop)
    }

    /// For a window on GPUs, which keeps its signals and its parts in host memory in one of these.
    #[cfg(feature = "nccl")]
    pub(crate) fn map(&self) -> &WindowMap {
        &self.map
    }

    /// The others must neither wait in the barrier, nor pass it.
    #[cold]
    fn end_group(&self, error: &Error) {
        let member = &self.context.member;
        if let Error::PeerLost { peer, .. } = error
            && let Ok(mut locked) = member.lock(Operation::named("fence"))
        {
            locked.fail_if_lost(member.key, peer.rank, self.map.rank);
        }
        self.context.abort(&format!("in its fence, {error}"));
    }

    #[inline(always)]
    fn access(&self, access: Access<'_>) -> Result<()> {
        match self.map.attempt(&access) {
            Direct::Done => Ok(()),
            Direct::Notify(rank) => self.notify_signal(rank, access.name()),
            Direct::Declined => self.context.run(Call::Access(&self.map, access)).map(drop),
        }
    }

    fn notify_signal(&self, rank: usize, name: &'static str) -> Result<()> {
        let member = &self.context.member;
        member.lock(Operation::named(name))?.notify_signal(member.key, rank);
        Ok(())
    }

    fn own_signal(&self, name: &'static str, signal: usize) -> Result<&AtomicU64> {
        let (operation, rank) = (Operation::named(name), self.map.rank);
        self.map
            .check_signal(rank, signal)
            .map_err(|reason| Error::Refused { operation, reason })?;
        match self.map.regions.ready(rank) {
            Some(own) => Ok(own.signal(signal)),
            None => self.context.member.lock(operation).and(Err(Error::Closed { operation })),
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Ok(mut locked) = self.context.member.lock(Operation::named("close")) {
            locked.close_window(&self.map);
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("context", &self.context)
            .field("dtype", &self.dtype())
            .finish_non_exhaustive()
    }
}

impl<'scope, 'a> Scope<'scope, 'a> {
    /// Starts [`Window::put`]. It counts as earlier than whatever starts after it.
    pub fn put(
        &self,
        window: &'a Window,
        data: impl Into<Tensor<'a>>,
        to: usize,
        offset: usize,
    ) -> Request<'scope> {
        self.access(window, Access::Put { data: Some(data.into()), to, offset, add: None })
    }

    /// Starts [`Window::get`]. It may see puts that start before it has finished.
    pub fn get(
        &self,
        window: &'a Window,
        data: impl Into<TensorMut<'a>>,
        from: usize,
        offset: usize,
    ) -> Request<'scope> {
        self.access(window, Access::Get { data: data.into(), from, offset })
    }

    /// A copy is made at once, and outside the lock, which other threads may need meanwhile.
    #[inline(always)]
    fn access(&self, window: &'a Window, access: Access<'a>) -> Request<'scope> {
        if let Direct::Declined = window.map.attempt(&access) {
            return self.on(&window.context).start(Call::Access(&window.map, access));
        }
        Request { handle: None, marker: PhantomData }
    }
}
