//! Carries out one put, get or signal, by the route and the kinds of memory at its two ends.

use std::ptr;

use super::buffers::Local;
use super::link::Span;
use super::pinned::pointer;
use super::proxy::{Direction, Job};
use super::routes::Route;
use super::staging::Transfer;
use super::{GpuWindow, Memory};
use crate::execute;
use crate::nccl::Gpu;
use crate::nccl::refusal::Checked;
use crate::reduce::NORMALISE_BOOLS;
use crate::{DType, Error, Operation, Result, Tensor};

pub(super) struct Access<'a> {
    pub window: &'a GpuWindow,
    pub operation: Operation,
    pub direction: Direction,
    /// A signal has none. A get's may be written.
    pub data: Option<Local<'a>>,
    pub rank: usize,
    /// In elements.
    pub offset: usize,
}

impl Access<'_> {
    #[inline]
    pub fn run(&self) -> Result<()> {
        let Self { window, operation, .. } = *self;
        self.check().map_err(|reason| Error::Refused { operation, reason })?;
        let (member, route) = (&*window.member, window.member.routes.to(self.rank));
        let enqueued = member.gpu.as_ref().filter(|_| !matches!(self.data, Some(Local::Host(_))));
        let needs_host = route == Route::Link || matches!(self.direction, Direction::Put(Some(_)));
        window.check_stream(operation, enqueued.is_some() && !needs_host)?;
        let carry_out = || {
            if !self.is_recovery() {
                member.state.check(operation)?;
            }
            if route != Route::Link {
                // This fails if the owner has died, or has freed its part.
                member.state.host.put(Tensor::from_bytes(&[], window.dtype()), self.rank, 0)?;
            }
            enqueued.map_or_else(|| self.block(route), |gpu| self.enqueue(gpu, route))
        };
        carry_out().map_err(|error| member.state.report(operation, error))
    }

    #[inline]
    fn check(&self) -> Checked {
        let member = &self.window.member;
        if let Some(Local::Device(data)) = self.data {
            let gpu =
                member.gpu.as_ref().ok_or("the buffer is on a GPU, but this rank gave none")?;
            data.check_on(gpu.ordinal())?;
        }
        // A get has the same checks as a put.
        let add = if let Direction::Put(add) = self.direction { add } else { None };
        let (data, to, offset) = (self.data.map(Local::shape), self.rank, self.offset);
        member.state.map.check(&execute::Access::Put { data, to, offset, add })
    }

    /// Whether it reads this rank's own part after a failure. The program must have been told of
    /// that first, or it could take data that a released stream did not wait for as good.
    #[inline]
    fn is_recovery(&self) -> bool {
        let state = &self.window.member.state;
        matches!(self.direction, Direction::Get)
            && self.rank == state.map.rank
            && state.is_reported()
    }

    #[inline]
    fn span(&self) -> Span {
        let span = |data: Local<'_>| Span { address: data.address(), len: data.shape().byte_len() };
        self.data.map_or(Span::EMPTY, span)
    }

    /// The rank, and the offset in bytes.
    #[inline]
    fn place(&self) -> (usize, usize) {
        (self.rank, self.offset * self.window.dtype().size())
    }

    /// The source and the destination of the copy, for a part at `part`.
    #[inline]
    fn ends(&self, part: u64) -> (u64, u64) {
        let (local, remote) = (self.span().address, part + self.place().1 as u64);
        if let Direction::Get = self.direction { (remote, local) } else { (local, remote) }
    }

    fn job(&self) -> Job {
        let Self { operation, direction, window, .. } = *self;
        let (place, data) = (self.place(), self.span());
        Job { operation, limit: window.timeout, direction, place, data, buffer: None }
    }

    /// For a buffer in GPU memory, or none. It waits for nothing.
    #[inline]
    fn enqueue(&self, gpu: &Gpu, route: Route) -> Result<()> {
        let Self { window: GpuWindow { member, stream, timeout }, operation, direction, .. } =
            *self;
        let (on, proxy, data) = ((gpu, stream), &member.proxy, self.span());
        // SAFETY: the range has been checked, and a part is freed only once the GPU is idle. The
        // buffer has its tensor's promise. `run` has refused a capture wherever there is a callback.
        unsafe {
            match route {
                Route::Direct(_, part) => {
                    stream.copy(gpu, operation, self.ends(part), data.len)?;
                    let Direction::Put(Some(add)) = direction else { return Ok(()) };
                    proxy.signal_after(on, operation, self.rank, add)
                }
                Route::Link if data.len == 0 => proxy.submit_after(on, self.job()),
                Route::Link => {
                    let (limit, place) = (*timeout, self.place());
                    member.staging.enqueue(&Transfer {
                        on,
                        proxy,
                        operation,
                        limit,
                        direction,
                        place,
                        data,
                    })
                }
            }
        }
    }

    /// For a buffer in host memory, which is borrowed only until the call returns.
    fn block(&self, route: Route) -> Result<()> {
        let Self { window: window @ GpuWindow { member, stream, .. }, operation, .. } = *self;
        let Span { address, len } = self.span();
        match &member.gpu {
            Some(gpu) if self.is_recovery() => stream.synchronize(gpu, operation)?,
            Some(_) => window.drain(operation)?,
            None => {}
        }
        // SAFETY: the range has been checked, and each way has finished with the buffer when it
        // returns. A get's buffer is an exclusive borrow, and its bools are normalised below.
        let copied = unsafe {
            match (route, &member.gpu) {
                (Route::Link, _) => member.proxy.access(&self.job()),
                (Route::Direct(Memory::Gpu, part), Some(gpu)) => stream
                    .copy(gpu, operation, self.ends(part), len)
                    .and_then(|()| stream.synchronize(gpu, operation)),
                (Route::Direct(_, part), _) => {
                    let (from, to) = self.ends(part);
                    ptr::copy(pointer(from), pointer(to), len);
                    Ok(())
                }
            }
        };
        match self.direction {
            Direction::Put(Some(add)) if route != Route::Link => {
                copied.and_then(|()| member.state.add(operation, self.rank, add))
            }
            Direction::Get if window.dtype() == DType::Bool => {
                // SAFETY: as above.
                unsafe { NORMALISE_BOOLS(pointer(address), ptr::null(), pointer(address), len) };
                copied
            }
            _ => copied,
        }
    }
}
