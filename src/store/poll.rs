//! Waiting, for stores that cannot signal a change.

use std::thread;
use std::time::{Duration, Instant};

use super::rules::{OPERATION, check_sizes, wait_result};
use crate::{Result, interrupt};

const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Calls `done`, at least once, until it holds or `timeout` passes. Says whether it held.
pub(super) fn until<E>(
    timeout: Duration,
    mut done: impl FnMut() -> Result<bool, E>,
) -> Result<bool, E> {
    let start = Instant::now();
    while !done()? {
        let waited = start.elapsed();
        if waited >= timeout {
            return Ok(false);
        }
        // In proportion, so that a short wait ends promptly and a long one costs little.
        thread::sleep((waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(timeout - waited));
    }
    Ok(true)
}

/// [`Store::wait`](super::Store::wait), given a way to ask whether a key exists.
pub(super) fn wait(
    keys: &[&str],
    timeout: Duration,
    exists: impl Fn(&str) -> Result<bool>,
) -> Result<()> {
    check_sizes(keys, &[])?;
    let mut unseen = keys.iter().copied().peekable();
    // One missing key is reason enough to go on waiting, so a look stops there.
    let start = Instant::now();
    until(timeout, || {
        if start.elapsed() >= interrupt::SLICE {
            interrupt::check(OPERATION)?;
        }
        while let Some(key) = unseen.peek() {
            if !exists(key)? {
                return Ok(false);
            }
            unseen.next();
        }
        Ok(true)
    })?;
    let missing = unseen.filter_map(|key| exists(key).map(|it| (!it).then_some(key)).transpose());
    wait_result(missing.collect::<Result<Vec<_>>>()?, timeout)
}
