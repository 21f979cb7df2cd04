//! The ranks allocate their parts, and each opens those that it can.

use std::mem;
use std::ops::Range;

use allfold_transport::wire::Wire;
use allfold_transport::{Extent, log, wire};

use super::Memory;
use super::ipc::{self, Export, Flags, Import};
use super::link::garbled;
use super::pinned::Pinned;
use super::server::DoubleBuffer;
use crate::execute::WindowMap;
use crate::nccl::ffi::cuda::IpcHandle;
use crate::nccl::{Gpu, wait};
use crate::{Context, DType, Error, Operation, Result, Window};

pub(super) const WINDOW: Operation = Operation::named("window");
/// How many waits the streams of one rank can have enqueued in a window.
const MARKS: usize = 1024;

/// What a rank brings to a window.
#[derive(Debug)]
struct Offer {
    bytes: u64,
    signals: u64,
    /// `None` for a part in host memory. Empty if the driver gave no inter-process handle.
    handle: Option<Vec<u8>>,
}

wire!(struct Offer { bytes, signals, handle });

/// How this rank reaches one part.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// By a copy to or from this address.
    Direct(Memory, u64),
    Link,
}

/// The memory that this rank's routes lead to. The GPU must be idle when it is dropped.
#[derive(Default)]
pub(super) struct Routes {
    by_rank: Vec<Route>,
    /// The other ranks that reach this one's part by a link.
    pub origins: Vec<usize>,
    /// This rank's signals, and its part if that is in host memory. Only if it has a GPU.
    pub own_region: Option<Pinned>,
    pinned: Vec<Pinned>,
    imports: Vec<Import>,
    export: Option<Export>,
}

/// All that the ranks make together.
pub(super) struct Opened {
    pub host: Window,
    pub map: WindowMap,
    pub routes: Routes,
    pub buffers: Option<DoubleBuffer>,
    /// The hidden signals that are left for the monitor.
    pub marks: Range<usize>,
}

pub(super) fn open(
    group: &Context,
    gpu: Option<&Gpu>,
    memory: Memory,
    elements: (usize, DType),
    signals: usize,
) -> Result<Opened> {
    ipc::free_closed();
    let mut routes = Routes::default();
    open_with(&mut routes, group, gpu, memory, elements, signals).inspect_err(|_| {
        // Dropping them waits for all the GPU's kernels, and one may be waiting for a dead rank.
        wait::clean_up([move || {
            drop(routes);
            Ok(())
        }]);
    })
}

/// It takes the `routes` only if it succeeds.
fn open_with(
    routes: &mut Routes,
    group: &Context,
    gpu: Option<&Gpu>,
    memory: Memory,
    (len, dtype): (usize, DType),
    signals: usize,
) -> Result<Opened> {
    let rank = group.rank();
    let (flags, on_host) =
        (flags_after(signals, group), if memory == Memory::Host { len } else { 0 });
    let marks = flags.end..flags.end.saturating_add(gpu.map_or(0, |_| MARKS));
    // First, since no peer may have a part's handle before the part has its flags.
    let host = group.window(on_host, dtype, marks.end)?;
    let flags = Flags { regions: host.map().regions.clone(), owner: rank, signals: flags };
    let bytes = len.saturating_mul(dtype.size());
    let offer = routes.allocate(gpu, memory, Extent { bytes, signals }, flags);
    let offer = offer.map_err(|cause| format!("could not allocate {len} x {dtype}: {cause}"));
    let offers: Vec<Offer> = exchange(group, offer)?;

    let extent = |it: &Offer| Extent { bytes: it.bytes as usize, signals: it.signals as usize };
    let (WindowMap { id, regions, .. }, extents) =
        (host.map(), offers.iter().map(extent).collect());
    let map = WindowMap { id: *id, dtype, rank, extents, regions: regions.clone() };
    let mut buffers = None;
    let mut connect = || {
        routes.connect(gpu, &offers, (&host, group))?;
        if let Some(gpu) = gpu.filter(|_| memory == Memory::Gpu) {
            let (made, pinned) = DoubleBuffer::new(gpu)?;
            buffers = Some(made);
            routes.pinned.push(pinned);
        }
        let direct = (0..group.size()).filter(|&rank| routes.to(rank) != Route::Link);
        Ok(direct.map(|rank| rank as u64).collect())
    };
    let direct = connect().map_err(|error: Error| format!("could not pin host memory: {error}"));
    let direct: Vec<Vec<u64>> = exchange(group, direct)?;

    let is_direct = |origin: usize| direct[origin].contains(&(rank as u64));
    routes.origins = (0..group.size()).filter(|&origin| !is_direct(origin)).collect();
    Ok(Opened { host, map, routes: mem::take(routes), buffers, marks })
}

/// Where a part of this host has its flags, if the user has so many `signals` there.
fn flags_after(signals: usize, group: &Context) -> Range<usize> {
    signals..signals.saturating_add(Flags::count(group.local_size()))
}

/// Every rank's value, or on every rank the refusal of the first that has none.
fn exchange<T: Wire>(group: &Context, own: Result<T, String>) -> Result<Vec<T>> {
    let (mut all, own) = (Vec::new(), own.map(|value| value.encode()));
    let bytes = match &own {
        Ok(value) => [&[0], &value[..]].concat(),
        Err(reason) => [&[1], reason.as_bytes()].concat(),
    };
    group.all_gather_bytes(&bytes, &mut all)?;
    let read = |(rank, bytes): (usize, &Vec<u8>)| match bytes.split_first() {
        Some((0, value)) => T::decode(value).map_err(|flaw| garbled(group, rank, flaw.0)),
        Some((1, reason)) => {
            let reason = format!("rank {rank} {}", String::from_utf8_lossy(reason));
            Err(Error::Refused { operation: WINDOW, reason })
        }
        _ => Err(garbled(group, rank, "it sent no offer")),
    };
    all.iter().enumerate().map(read).collect()
}

impl Routes {
    #[inline]
    pub fn to(&self, rank: usize) -> Route {
        self.by_rank.get(rank).copied().unwrap_or(Route::Link)
    }

    pub fn has_link(&self) -> bool {
        self.by_rank.contains(&Route::Link)
    }

    fn allocate(
        &mut self,
        gpu: Option<&Gpu>,
        memory: Memory,
        extent: Extent,
        flags: Flags,
    ) -> Result<Offer, String> {
        gpu.map(Gpu::one_sided).transpose().map_err(|error| error.to_string())?;
        let mut handle = None;
        if memory == Memory::Gpu {
            let gpu = gpu.ok_or("its part is to be in GPU memory, but it gave no GPU")?;
            let export =
                Export::allocate(gpu, extent.bytes, flags).map_err(|error| error.to_string())?;
            let made = self.export.insert(export).handle(gpu, WINDOW).inspect_err(|error| {
                log!(WARN, %error, "cannot share a window's part, so links carry its accesses");
            });
            handle = Some(made.map_or(Vec::new(), |IpcHandle(bytes)| bytes.into()));
        }
        let (bytes, signals) = (extent.bytes as u64, extent.signals as u64);
        Ok(Offer { bytes, signals, handle })
    }

    /// Only a failure with this rank's own memory is an error. Links serve for the others'.
    fn connect(
        &mut self,
        gpu: Option<&Gpu>,
        offers: &[Offer],
        (host, group): (&Window, &Context),
    ) -> Result<()> {
        let WindowMap { rank: own, regions, .. } = host.map();
        for (rank, offer) in offers.iter().enumerate() {
            let Some(region) = regions.mapped(rank) else {
                self.by_rank.push(Route::Link);
                continue;
            };
            let (start, len) = region.span();
            let start = start.expose_provenance() as u64;
            // SAFETY: the regions own that range.
            let pin = |gpu| unsafe { Pinned::new(gpu, WINDOW, (start, len), regions.clone()) };
            let in_host = Route::Direct(Memory::Host, start);
            let signals = flags_after(offer.signals as usize, group);
            let flags = Flags { regions: regions.clone(), owner: rank, signals };
            let Extent { bytes: room, signals: all_signals } = region.extent();
            let route = match (gpu, &offer.handle) {
                _ if rank == *own => {
                    self.own_region = gpu.map(pin).transpose()?;
                    let on_device = |it: &Export| Route::Direct(Memory::Gpu, it.address());
                    Ok(self.export.as_ref().map_or(in_host, on_device))
                }
                // A peer whose offer does not match its region gets no copy that could overrun it.
                _ if flags.signals.end > all_signals => Ok(Route::Link),
                (_, None) if offer.bytes != room as u64 => Ok(Route::Link),
                (None, None) => Ok(in_host),
                (None, Some(_)) => Ok(Route::Link),
                (Some(gpu), None) => pin(gpu).map(|it| self.pinned.push(it)).map(|()| in_host),
                (Some(gpu), Some(handle)) => {
                    handle[..].try_into().map_or(Ok(Route::Link), |handle| {
                        let flag = (flags, group.local_rank());
                        let Some(import) = Import::open(gpu, WINDOW, IpcHandle(handle), flag)?
                        else {
                            return Ok(Route::Link);
                        };
                        let route = Route::Direct(Memory::Gpu, import.address());
                        self.imports.push(import);
                        Ok(route)
                    })
                }
            };
            self.by_rank.push(route.unwrap_or_else(|error| {
                log!(WARN, rank, %error, "cannot map a window's part, so a link carries its accesses");
                Route::Link
            }));
        }
        Ok(())
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        // First, since the other ranks wait for this before they free their parts.
        self.imports.clear();
        if let Some(export) = self.export.take() {
            export.retire();
        }
    }
}

#[test]
fn an_offer_has_its_golden_bytes() {
    allfold_transport::wire::assert_golden::<Offer>(
        "0100000000000000 0200000000000000 01 01000000 03",
        "Offer { bytes: 1, signals: 2, handle: Some([3]) }",
    );
}
