//! The ranks allocate their regions, and map those that they can.

use std::io;
use std::sync::Arc;

use allfold_transport::engine::MAX_MESSAGE;
use allfold_transport::sys::{self, Invitation, ShmHandle};
use allfold_transport::wire::{Malformed, Wire};
use allfold_transport::{Extent, Region, Regions, log, wire};

use super::Window;
use crate::context::{Context, describe};
use crate::execute::{Method, Signature, WindowMap};
use crate::{DType, Error, Operation, Result};

const WINDOW: Operation = Operation::named("window");

/// What a rank brings to a window.
#[derive(Debug)]
enum Offer {
    Part { bytes: u64, signals: u64, handle: Option<ShmHandle>, nonce: u64 },
    Nothing { reason: String },
}

wire!(enum Offer { 0 => Part { bytes, signals, handle, nonce }, 1 => Nothing { reason } });

impl Context {
    /// Allocates a [`Window`] in which this rank has `len` elements of `dtype` and so many `signals`,
    /// all zero. All ranks must call it with one `dtype`. Their `len` and `signals` may differ, and be 0.
    ///
    /// # Errors
    ///
    /// [`Error::Refused`] on every rank if one cannot allocate its part: the group can still be used.
    /// Otherwise those of [any collective](Context#errors).
    pub fn window(&self, len: usize, dtype: DType, signals: usize) -> Result<Window> {
        let signature = Signature { dtype: Some(dtype), ..Signature::new(Method::Window) };
        // Memory is open to others only briefly, if they are all here before it is allocated.
        self.run(describe::barrier_as(signature))?;
        let extent = Extent { bytes: len.saturating_mul(dtype.size()), signals };
        let allocated = allocate(extent);
        let offer = match &allocated {
            Ok((_, invitation)) => Offer::Part {
                bytes: extent.bytes as u64,
                signals: signals as u64,
                handle: invitation.as_ref().map(Invitation::handle),
                nonce: sys::random() as u64,
            },
            Err(error) => Offer::Nothing {
                reason: format!("{len} x {dtype} and {signals} signals: {}", sys::explain(error)),
            },
        };
        let (group, mut offers) = (&self.member.group, Vec::new());
        self.run(describe::all_gather_bytes(group, Method::Window, &offer.encode(), &mut offers))?;
        let (own, _invitation) = allocated.ok().unzip();
        let map = self.map_regions(dtype, &offers, own)?;
        self.member.lock(WINDOW)?.open_window(self.member.key, &map);
        let window = Window { context: self.clone(), map };
        // After this every rank serves its part, and has done with the invitations.
        self.run(describe::barrier_as(signature))?;
        Ok(window)
    }

    fn map_regions(
        &self,
        dtype: DType,
        offers: &[Vec<u8>],
        mut own: Option<Region>,
    ) -> Result<WindowMap> {
        let (mut extents, mut regions, mut nonces) = (Vec::new(), Vec::new(), 0);
        for (rank, offer) in offers.iter().enumerate() {
            let garbled =
                |flaw: Malformed| Error::garbled(WINDOW, self.member.group.peer(rank), flaw);
            match Offer::decode(offer).map_err(garbled)? {
                Offer::Nothing { reason } => {
                    let peer = self.member.group.peer(rank);
                    let reason = format!("{peer} could not allocate {reason}");
                    return Err(Error::Refused { operation: WINDOW, reason });
                }
                Offer::Part { bytes, signals, handle, nonce } => {
                    let extent = Extent { bytes: bytes as usize, signals: signals as usize };
                    let region = match own
                        .take_if(|region| rank == self.rank() && region.extent() == extent)
                    {
                        None if rank == self.rank() || bytes > MAX_MESSAGE => {
                            return Err(garbled(Malformed("a window's part has the wrong size")));
                        }
                        None => handle.and_then(|handle| self.open_region(rank, &handle, extent)),
                        own => own,
                    };
                    extents.push(extent);
                    regions.push(region);
                    nonces ^= nonce;
                }
            }
        }
        let (id, rank) = (self.child_id(WINDOW, &nonces), self.rank());
        Ok(WindowMap {
            id,
            dtype,
            rank,
            extents,
            regions: Arc::new(Regions::new(regions.into(), rank)),
        })
    }

    fn open_region(&self, rank: usize, handle: &ShmHandle, extent: Extent) -> Option<Region> {
        if !self.member.endpoint.shares_memory() || self.local_ranks().binary_search(&rank).is_err()
        {
            return None;
        }
        Region::open(handle, extent)
            .inspect_err(|error| log!(WARN, rank, %error, "cannot map a window's part, so a link carries its accesses"))
            .ok()
    }
}

/// Shared memory serves even where nobody will map it, since its pages can be sent without a copy.
fn allocate(extent: Extent) -> io::Result<(Region, Option<Invitation>)> {
    if extent.bytes as u64 > MAX_MESSAGE {
        return Err(io::Error::other(format!("a part has at most {MAX_MESSAGE} bytes")));
    }
    // The heap refuses a hopeless size, and touches no page. Shared memory would take all there are.
    let private = Region::private(extent)?;
    Ok(match Region::shared(extent) {
        Ok((region, invitation)) => (region, Some(invitation)),
        Err(error) => {
            log!(WARN, %error, "no shared memory for a window, so links carry its accesses");
            (private, None)
        }
    })
}

#[test]
fn an_offer_has_its_golden_bytes() {
    use allfold_transport::wire::assert_golden;

    assert_golden::<Offer>(
        "00 0100000000000000 0200000000000000 00 0300000000000000",
        "Part { bytes: 1, signals: 2, handle: None, nonce: 3 }",
    );
    assert_golden::<Offer>("01 01000000 72", r#"Nothing { reason: "r" }"#);
}
