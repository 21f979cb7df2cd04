//! Communication that goes on with no handle: buffered sends, freed requests, and the last calls of
//! freed communicators.

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Active, Request};
use crate::error::{Result, lock};

struct List {
    actives: Vec<Arc<Active>>,
    /// The length at which to drop those that have finished. It doubles, to keep the cost linear.
    limit: usize,
}

impl List {
    const EMPTY: Self = Self { actives: Vec::new(), limit: 0 };
}

static BUFFERED: Mutex<List> = Mutex::new(List::EMPTY);
static FREED: Mutex<List> = Mutex::new(List::EMPTY);
/// `FREED` has a receive that must be unpacked before the program next learns of anything.
static MUST_UNPACK: AtomicBool = AtomicBool::new(false);

/// Drops those that have finished, and returns the first of their errors.
fn sweep(list: &Mutex<List>, patience: Duration) -> Result {
    // Not under the lock, since a wait may run one of the program's reductions.
    let mut actives = mem::take(&mut lock(list).actives);
    let mut result = Ok(());
    actives.retain(|active| {
        let is_finished = active.wait_for(patience);
        if is_finished && result.is_ok() {
            result = active.outcome().1;
        }
        !is_finished
    });
    let mut list = lock(list);
    list.limit = 2 * actives.len();
    list.actives.append(&mut actives);
    result
}

fn add(list: &Mutex<List>, active: Arc<Active>) -> Result {
    let mut locked = lock(list);
    locked.actives.push(active);
    let is_full = locked.actives.len() > locked.limit;
    drop(locked);
    if is_full { sweep(list, Duration::ZERO) } else { Ok(()) }
}

/// It may return the error of an earlier buffered send.
pub(super) fn add_buffered(send: Active) -> Result {
    add(&BUFFERED, Arc::new(send))
}

pub fn wait_for_buffered() -> Result {
    sweep(&BUFFERED, Duration::MAX)
}

/// Lets a request finish by itself. As MPI says, nobody hears of its error.
pub fn add_freed(request: &Request) {
    if let Some(active) = request.active() {
        let must_unpack = active.receives_into_copy();
        let _ = add(&FREED, active);
        MUST_UNPACK.fetch_or(must_unpack, Relaxed);
    }
}

/// Runs at the end of every function.
#[inline(always)]
pub fn unpack_freed_receives() {
    if MUST_UNPACK.load(Relaxed) {
        sweep_freed_receives();
    }
}

#[cold]
fn sweep_freed_receives() {
    if MUST_UNPACK.swap(false, Relaxed) {
        let _ = sweep(&FREED, Duration::ZERO);
        let is_left = lock(&FREED).actives.iter().any(|active| active.receives_into_copy());
        MUST_UNPACK.fetch_or(is_left, Relaxed);
    }
}

/// Ends what is left, once no rank will receive any more.
pub fn end_all() {
    let _ = sweep(&FREED, Duration::ZERO);
    for list in [&BUFFERED, &FREED] {
        let actives = mem::take(&mut lock(list).actives);
        // Cancelling a collective would report a failure to the other ranks.
        actives.iter().for_each(|active| active.close_comm());
    }
}
