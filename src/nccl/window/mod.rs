//! One-sided operations on GPU memory.
//!
//! Signals, and parts in host memory, live in an ordinary [`Window`](crate::Window). A part in GPU
//! memory is opened by the ranks of its host (`ipc`), and served to the others (`link`, `server`).

mod access;
mod buffers;
mod ipc;
mod link;
mod member;
mod monitor;
mod pinned;
mod proxy;
mod routes;
mod server;
mod staging;
mod state;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::SignalAdd;

use self::access::Access;
use self::buffers::Local;
pub use self::buffers::{GetBuffer, Memory, PutBuffer};
use self::member::Member;
use self::monitor::{MAX_THRESHOLD, STREAM_WAIT, StreamWait};
use self::proxy::Direction;
use self::routes::Route;
use self::state::State;
use super::refusal::refused;
use super::{DeviceTensor, Gpu, Stream, wait};
use crate::{Context, DType, Error, Operation, Result, execute};

/// A [`Window`](crate::Window) whose parts and local buffers may be in GPU memory, with the stream
/// that orders its accesses.
///
/// A call with a buffer in GPU memory, and a signal, only enqueues. It runs after the stream's
/// earlier work, and later work runs after it. A call with a buffer in host memory waits for the
/// stream, and has finished with the buffer when it returns.
///
/// ```no_run
/// use allfold::nccl::{DeviceBuffer, GpuWindow, Gpu, Memory, Stream};
/// use allfold::{Context, DType, Options};
///
/// let context = Context::from_env()?;
/// let gpu = Gpu::open(&Options::from_env()?, context.local_rank())?;
/// let (rank, size) = (context.rank(), context.size());
/// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
///
/// let window = GpuWindow::new(&context, Some(&gpu), Memory::Gpu, 1024, DType::F32, 1)?;
/// let window = window.with_stream(&Stream::new(&gpu)?);
/// let data = DeviceBuffer::from_host(&gpu, &[1.5f32; 1024])?;
/// window.put_signal(&data, next, 0, 0, 1)?;
/// window.enqueue_wait_signal(0, 1, &[previous], context.timeout())?;
/// // Kernels that are launched here see the data in `window.part()`.
/// window.fence()?;
/// # Ok::<(), allfold::Error>(())
/// ```
///
/// It is cheap to clone, and may be used from any thread. When the last clone is dropped, enqueued
/// accesses get 3 s to finish, and this rank's part is freed.
///
/// # Stalls
///
/// Freeing GPU memory and loading a kernel wait for every stream, and meanwhile CUDA holds back the
/// copies that serve this rank's GPU part over links. So if a window has links, do neither while a
/// stream has a wait, or a put or get over a link, left to run: it may time out.
/// `CUDA_MODULE_LOADING=EAGER` loads all kernels at the start.
///
/// # Errors
///
/// [`Error::Refused`] covers another dtype, a buffer or stream of another GPU, and a rank, range
/// or signal that does not exist. Nothing was enqueued, and the window can still be used, as it can
/// after [`wait_signal`](Self::wait_signal) times out. Any other error, and the death of any rank, ends
/// the window on every rank. Streams that wait in it are released, no more signals are raised, and later
/// calls get the same error. Once a call has returned it, a rank can still [`get`](Self::get) from its
/// own part. A range that any rank had an unfinished access or kernel for may then hold any bytes.
#[derive(Clone)]
pub struct GpuWindow {
    member: Arc<Member>,
    stream: Stream,
    timeout: Duration,
}

impl GpuWindow {
    /// Allocates a window in which this rank has `len` elements of `dtype` in that kind of `memory`,
    /// and so many `signals`, all zero. All ranks must call it with one `dtype`. The rest may differ.
    ///
    /// A rank that gives no `gpu` has only host memory, for its part and for its buffers. The handle
    /// has the context's time limit, and the default stream.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] on every rank if one cannot allocate its part: the context can still be
    /// used. Otherwise those of [any collective](Context#errors).
    pub fn new(
        context: &Context,
        gpu: Option<&Gpu>,
        memory: Memory,
        len: usize,
        dtype: DType,
        signals: usize,
    ) -> Result<Self> {
        let member = Arc::new(Member::join(context, gpu, memory, (len, dtype), signals)?);
        Ok(Self { member, stream: Stream::default(), timeout: context.timeout() })
    }

    /// A handle on the same window whose calls go on `stream`.
    #[must_use]
    pub fn with_stream(&self, stream: &Stream) -> Self {
        Self { member: self.member.clone(), stream: stream.clone(), timeout: self.timeout }
    }

    /// A handle on the same window with this time limit. [`Duration::MAX`] is no limit.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.state().map.dtype
    }

    /// How many elements `rank`'s part has, if there is such a rank.
    pub fn len_of(&self, rank: usize) -> Option<usize> {
        Some(self.state().map.extents.get(rank)?.bytes / self.dtype().size())
    }

    /// Whether an access to `rank`'s part is one copy. If not, it goes over a link.
    pub fn is_direct(&self, rank: usize) -> bool {
        self.member.routes.to(rank) != Route::Link
    }

    /// This rank's part, for its own kernels and calls. `None` if the rank gave no GPU. A part in
    /// host memory is pinned, so kernels can use it too.
    pub fn part(&self) -> Option<DeviceTensor<'_>> {
        let Member { gpu, routes, .. } = &*self.member;
        let address = match self.member.own_part() {
            (Memory::Gpu, address) => address,
            (Memory::Host, address) => routes.own_region.as_ref()?.on_device(address),
        };
        let (start, len) = (pinned::pointer(address).cast(), self.len_of(self.state().map.rank)?);
        // SAFETY: calls are enqueued within the borrow, and a part is freed once the GPU is idle.
        Some(
            unsafe { DeviceTensor::from_raw_parts(start, len, self.dtype()) }
                .on(gpu.as_ref()?.ordinal()),
        )
    }

    /// Writes `data` at `offset` of rank `to`'s part. Later work on the stream may reuse `data`, but
    /// it may not have landed: follow it with a signal, a [`flush`](Self::flush) or a
    /// [`fence`](Self::fence). Puts on one stream to one rank land in order.
    #[inline]
    pub fn put<'a>(&self, data: impl Into<PutBuffer<'a>>, to: usize, offset: usize) -> Result<()> {
        self.access("put", Direction::Put(None), Some(data.into().0), to, offset)
    }

    /// Fills `data` from `offset` of rank `from`'s part. It sees the stream's earlier puts.
    #[inline]
    pub fn get<'a>(
        &self,
        data: impl Into<GetBuffer<'a>>,
        from: usize,
        offset: usize,
    ) -> Result<()> {
        self.access("get", Direction::Get, Some(data.into().0), from, offset)
    }

    /// Adds `amount` to a `signal` of rank `to`, wrapping, once the stream's earlier work has finished
    /// and its puts to that part have landed.
    #[inline]
    pub fn signal(&self, to: usize, signal: usize, amount: u64) -> Result<()> {
        self.access("signal", Direction::Put(Some(SignalAdd { signal, amount })), None, to, 0)
    }

    /// A [`put`](Self::put) and then a [`signal`](Self::signal).
    #[inline]
    pub fn put_signal<'a>(
        &self,
        data: impl Into<PutBuffer<'a>>,
        to: usize,
        offset: usize,
        signal: usize,
        amount: u64,
    ) -> Result<()> {
        let direction = Direction::Put(Some(SignalAdd { signal, amount }));
        self.access("put_signal", direction, Some(data.into().0), to, offset)
    }

    /// Blocks this thread, for at most `timeout`, until this rank's `signal` is at least `threshold`.
    ///
    /// Any rank may raise the signal. `from` lists those that are expected to: the wait fails once
    /// all of them have dropped the window.
    pub fn wait_signal(
        &self,
        signal: usize,
        threshold: u64,
        from: &[usize],
        timeout: Duration,
    ) -> Result<()> {
        let (state, operation) = (self.state(), Operation::named("wait_signal"));
        let wait = execute::Access::Wait { signal, threshold, from };
        state.map.check(&wait).map_err(refused(operation.name))?;
        let waited = state.host.wait_signal(signal, threshold, from, timeout);
        // A failure raises the signals that streams wait for.
        match state.check(operation).and(waited) {
            Err(error @ Error::TimedOut { .. }) if state.check(operation).is_ok() => Err(error),
            outcome => outcome.map_err(|error| state.report(operation, error)),
        }
    }

    /// Like [`wait_signal`](Self::wait_signal), but it returns at once, and the stream waits instead.
    /// The GPU reads the signal itself. `timeout` counts from now, and `threshold` is at most 2⁶².
    /// The GPU takes a signal of 2⁶³ or more to be negative.
    ///
    /// If the wait fails the window ends, and the stream goes on without the data. So trust its
    /// results only after a [`synchronize`](Self::synchronize) has succeeded.
    pub fn enqueue_wait_signal(
        &self,
        signal: usize,
        threshold: u64,
        from: &[usize],
        timeout: Duration,
    ) -> Result<()> {
        let (Member { state, gpu, routes, monitor, .. }, refuse) =
            (&*self.member, refused(STREAM_WAIT.name));
        state.map.check(&execute::Access::Wait { signal, threshold, from }).map_err(&refuse)?;
        let (Some(gpu), Some(region)) = (gpu, &routes.own_region) else {
            return Err(refuse("this rank gave no GPU, so it has no stream".into()));
        };
        if threshold > MAX_THRESHOLD {
            return Err(refuse(format!(
                "a stream cannot wait for {threshold}, which is over 2^62"
            )));
        }
        self.attempt_on_stream(STREAM_WAIT, || {
            let on_device = |signal| {
                let word = state.own_signal(signal).ok_or(Error::Forked { operation: STREAM_WAIT });
                word.map(|word| region.on_device(word.as_ptr().addr() as u64))
            };
            let (word, from, start) = (on_device(signal)?, from.into(), Instant::now());
            let mark =
                monitor.watch(StreamWait { signal, threshold, from, start, limit: timeout })?;
            // SAFETY: the signals are unpinned only once the GPU is idle.
            unsafe {
                self.stream.wait_for_value(gpu, STREAM_WAIT, word, threshold)?;
                self.stream.write_value(gpu, STREAM_WAIT, on_device(mark)?, 1)
            }
        })
    }

    /// The value of this rank's `signal` now. The puts that came before it can be read.
    pub fn read_signal(&self, signal: usize) -> Result<u64> {
        let (state, operation) = (self.state(), Operation::named("read_signal"));
        state.map.check_signal(state.map.rank, signal).map_err(refused(operation.name))?;
        self.attempt(operation, || {
            let value = state.host.read_signal(signal)?;
            state.check(operation).map(|()| value)
        })
    }

    /// Waits for the stream, sets this rank's `signal` to 0, and returns what it was. No addition
    /// falls in between. A wait that another stream has yet to reach counts from 0 too.
    pub fn reset_signal(&self, signal: usize) -> Result<u64> {
        let (state, operation) = (self.state(), Operation::named("reset_signal"));
        state.map.check_signal(state.map.rank, signal).map_err(refused(operation.name))?;
        self.attempt_on_stream(operation, || {
            self.drain(operation)?;
            self.member.monitor.reset_signal(operation, signal)
        })
    }

    /// Waits for all the work on the stream, within the time limit. Its gets have then finished and its
    /// waits were met, but its puts over links may not have landed.
    pub fn synchronize(&self) -> Result<()> {
        let operation = Operation::named("synchronize");
        self.attempt_on_stream(operation, || self.drain(operation))
    }

    /// Like [`synchronize`](Self::synchronize), and waits until the stream's puts and signals have landed.
    pub fn flush(&self) -> Result<()> {
        let operation = Operation::named("flush");
        self.attempt_on_stream(operation, || self.land(operation))
    }

    /// Waits until the puts and signals on the stream that each rank gives have landed. Flush any other
    /// stream first. It is a collective: a [`flush`](Self::flush) and then a barrier, each with the time limit.
    pub fn fence(&self) -> Result<()> {
        let operation = Operation::named("fence");
        self.attempt_on_stream(operation, || {
            self.land(operation)?;
            self.state().group().with_timeout(self.timeout).barrier()
        })
    }

    #[inline]
    fn state(&self) -> &State {
        &self.member.state
    }

    #[inline]
    fn access(
        &self,
        name: &'static str,
        direction: Direction,
        data: Option<Local<'_>>,
        rank: usize,
        offset: usize,
    ) -> Result<()> {
        Access { window: self, operation: Operation::named(name), direction, data, rank, offset }
            .run()
    }

    /// Ends the window if `call` fails.
    fn attempt<T>(&self, operation: Operation, call: impl FnOnce() -> Result<T>) -> Result<T> {
        call().map_err(|error| self.state().report(operation, error))
    }

    /// Like [`attempt`](Self::attempt), for a call that waits for the stream or makes it wait.
    fn attempt_on_stream<T>(
        &self,
        operation: Operation,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.check_stream(operation, false)?;
        self.attempt(operation, call)
    }

    /// Refuses a stream of another GPU. It refuses one that is being captured unless the call
    /// `is_one_copy`, since a graph would run a callback or a wait again without the window knowing.
    #[inline]
    fn check_stream(&self, operation: Operation, is_one_copy: bool) -> Result<()> {
        let (Some(gpu), refuse) = (&self.member.gpu, refused(operation.name)) else {
            return Ok(());
        };
        self.stream.check_on(gpu).map_err(&refuse)?;
        if !is_one_copy && self.attempt(operation, || self.stream.is_capturing(gpu, operation))? {
            return Err(refuse("it cannot be captured in a CUDA graph".into()));
        }
        Ok(())
    }

    /// Waits for the stream, and for what it has handed to the proxy.
    fn drain(&self, operation: Operation) -> Result<()> {
        let Member { state, gpu, proxy, .. } = &*self.member;
        if let Some(gpu) = gpu {
            let mut has_caught_up = None;
            wait::poll(operation, self.timeout, || {
                state.check(operation)?;
                if has_caught_up.is_none() && self.stream.is_idle(gpu, operation)? {
                    has_caught_up = Some(proxy.catch_up());
                }
                Ok(has_caught_up.as_ref().is_some_and(|test| test()))
            })?;
        }
        // Only now, since a failure also empties a stream.
        state.check_notices(operation)
    }

    fn land(&self, operation: Operation) -> Result<()> {
        self.drain(operation)?;
        if !self.member.routes.has_link() {
            return Ok(());
        }
        self.state().links.flush(&self.state().group().with_timeout(self.timeout))
    }
}

impl fmt::Debug for GpuWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuWindow")
            .field("context", self.state().group())
            .field("dtype", &self.dtype())
            .field("memory", &self.member.own_part().0)
            .finish_non_exhaustive()
    }
}
