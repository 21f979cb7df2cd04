//! How the check of an argument refuses a call.

use crate::{Error, Operation};

/// A value, or the reason to refuse the call.
pub(super) type Checked<T = ()> = Result<T, String>;

pub(super) fn refused(name: &'static str) -> impl Fn(String) -> Error {
    move |reason| Error::Refused { operation: Operation::named(name), reason }
}
