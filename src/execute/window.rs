//! One-sided accesses: their checks, and the copy that serves a part which is mapped.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use allfold_transport::{Extent, Region, Regions, SignalAdd};

use crate::error::out_of_range;
use crate::reduce::NORMALISE_BOOLS;
use crate::{DType, Tensor, TensorMut};

/// The facts about a window that never change.
#[derive(Debug)]
pub(crate) struct WindowMap {
    pub id: u64,
    pub dtype: DType,
    pub rank: usize,
    /// By rank.
    pub extents: Vec<Extent>,
    pub regions: Arc<Regions>,
}

/// A call on a window. Offsets count elements.
pub(crate) enum Access<'a> {
    /// Writes `data`, if there is any, and then adds `add`, if there is one.
    Put {
        data: Option<Tensor<'a>>,
        to: usize,
        offset: usize,
        add: Option<SignalAdd>,
    },
    Get {
        data: TensorMut<'a>,
        from: usize,
        offset: usize,
    },
    Wait {
        signal: usize,
        threshold: u64,
        from: &'a [usize],
    },
    Flush,
}

/// How far an access got without the engine.
pub(crate) enum Direct {
    Done,
    /// Done, but this rank may be asleep, waiting for the signal.
    Notify(usize),
    Declined,
}

impl Access<'_> {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Put { data: None, .. } => "signal",
            Self::Put { add: None, .. } => "put",
            Self::Put { .. } => "put_signal",
            Self::Get { .. } => "get",
            Self::Wait { .. } => "wait_signal",
            Self::Flush => "flush",
        }
    }
}

impl WindowMap {
    /// Does all of an access that needs no link and no waiting. Errors are left to the request.
    #[inline(always)]
    pub fn attempt(&self, access: &Access<'_>) -> Direct {
        match *access {
            Access::Put { to: rank, .. } | Access::Get { from: rank, .. } => {
                match self.regions.ready(rank) {
                    Some(region) if self.check(access).is_ok() => self.copy(region, access),
                    _ => Direct::Declined,
                }
            }
            Access::Wait { signal, threshold, .. } => match self.regions.ready(self.rank) {
                Some(own)
                    if self.check(access).is_ok()
                        && own.signal(signal).load(SeqCst) >= threshold =>
                {
                    Direct::Done
                }
                _ => Direct::Declined,
            },
            Access::Flush if self.regions.is_whole() => {
                fence(SeqCst);
                Direct::Done
            }
            Access::Flush => Direct::Declined,
        }
    }

    /// Carries out a put or a get that has passed its check.
    #[inline(always)]
    pub(super) fn copy(&self, region: &Region, access: &Access<'_>) -> Direct {
        match *access {
            Access::Put { data, to, offset, add } => {
                if let Some(data) = data {
                    // SAFETY: the tensor has passed its check.
                    unsafe {
                        region.write(offset * self.dtype.size(), data.as_ptr(), data.byte_len())
                    };
                }
                if add.is_some_and(|add| region.add_to_signal(add)) {
                    return Direct::Notify(to);
                }
            }
            Access::Get { ref data, offset, .. } => {
                let (into, len) = (data.as_ptr().cast_mut(), data.byte_len());
                // SAFETY: the tensor has passed its check, and is an exclusive borrow. Any bytes are
                // elements of its dtype, once those of bools are normalised.
                unsafe {
                    region.read(offset * self.dtype.size(), into, len);
                    if self.dtype == DType::Bool {
                        NORMALISE_BOOLS(into, ptr::null(), into, len);
                    }
                }
            }
            Access::Wait { .. } | Access::Flush => return Direct::Declined,
        }
        Direct::Done
    }

    /// Gives the reason to refuse the access, if there is one.
    #[inline(always)]
    pub fn check(&self, access: &Access<'_>) -> Result<(), String> {
        match *access {
            Access::Put { data, to, offset, add } => {
                data.map_or(Ok(()), |data| self.check_range(data, to, offset))?;
                add.map_or(Ok(()), |add| self.check_signal(to, add.signal))
            }
            Access::Get { ref data, from, offset } => {
                self.check_range(data.as_tensor(), from, offset)
            }
            Access::Wait { from: [], .. } => Err("there is no rank to wait for".into()),
            Access::Wait { signal, from, .. } => {
                from.iter().try_for_each(|&rank| self.extent(rank).map(drop))?;
                self.check_signal(self.rank, signal)
            }
            Access::Flush => Ok(()),
        }
    }

    #[inline]
    fn extent(&self, rank: usize) -> Result<&Extent, String> {
        self.extents.get(rank).ok_or_else(|| out_of_range("rank", rank, self.extents.len()))
    }

    #[inline(always)]
    fn check_range(&self, data: Tensor<'_>, rank: usize, offset: usize) -> Result<(), String> {
        data.check()?;
        let (extent, start) = (self.extent(rank)?, offset.saturating_mul(self.dtype.size()));
        if data.dtype() == self.dtype && extent.holds(start, data.byte_len()) {
            return Ok(());
        }
        Err(self.describe_mismatch(data, rank, offset))
    }

    #[cold]
    fn describe_mismatch(&self, data: Tensor<'_>, rank: usize, offset: usize) -> String {
        if data.dtype() != self.dtype {
            return format!(
                "the tensor holds {}, but the window holds {}",
                data.dtype(),
                self.dtype
            );
        }
        let (len, room) = (data.len(), self.extents[rank].bytes / self.dtype.size());
        format!("{len} elements at offset {offset} do not fit in the {room} of rank {rank}'s part")
    }

    #[inline]
    pub fn check_signal(&self, rank: usize, signal: usize) -> Result<(), String> {
        match self.extent(rank)?.signals {
            signals if signal < signals => Ok(()),
            signals => {
                Err(format!("there is no signal {signal} among the {signals} of rank {rank}"))
            }
        }
    }
}
