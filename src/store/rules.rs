//! The limits and meanings that all kinds of store share.

use std::time::Duration;

use crate::{Error, Operation, Result};

pub(super) const MAX_KEY: usize = 8 << 10;
pub(super) const MAX_VALUE: usize = 8 << 20;

pub(super) const OPERATION: Operation = Operation::named("a store call");

pub(super) fn check_limit(what: &str, size: usize, limit: usize) -> Result<()> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::Limit { what: what.to_owned(), size: size as u64, limit: limit as u64 })
}

/// Refuses a call whose keys or values are too long.
pub(super) fn check_sizes(keys: &[&str], values: &[&[u8]]) -> Result<()> {
    keys.iter().try_for_each(|key| check_limit("a store key's length", key.len(), MAX_KEY))?;
    values.iter().try_for_each(|it| check_limit("a store value's length", it.len(), MAX_VALUE))
}

/// What `add` makes of a key that holds `current`, or why it cannot.
pub(super) fn sum(current: Option<&[u8]>, amount: i64) -> Result<i64, String> {
    let number = current
        .map_or(Some(0_i64), |text| str::from_utf8(text).ok()?.parse().ok())
        .ok_or("cannot add to a value that is not an integer")?;
    number.checked_add(amount).ok_or_else(|| format!("adding {amount} to {number} would overflow"))
}

/// Whether `compare_set` writes to a key that holds `current`.
pub(super) fn is_expected(current: Option<&[u8]>, expected: &[u8]) -> bool {
    current.unwrap_or_default() == expected
}

/// The result of a wait that has ended with these keys `missing`.
pub(super) fn wait_result<'a>(
    missing: impl IntoIterator<Item = &'a str>,
    timeout: Duration,
) -> Result<()> {
    let missing: Vec<_> = missing.into_iter().map(str::to_owned).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::store_timed_out(missing, timeout)) }
}
