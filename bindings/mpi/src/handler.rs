//! Error handlers.

use std::ffi::c_int;

use crate::constants::*;
use crate::handle::object;

/// It may throw a C++ exception through us.
pub type HandlerFunction = unsafe extern "C-unwind" fn(*mut usize, *mut c_int, ...);

pub enum ErrorHandler {
    Fatal,
    Return,
    Custom(HandlerFunction),
}

object!(ErrorHandler, "error handler", ERRHANDLER_NULL, ERR_ARG, |handle| match handle {
    ERRORS_ARE_FATAL | ERRORS_ABORT => Some(&ErrorHandler::Fatal),
    ERRORS_RETURN => Some(&ErrorHandler::Return),
    _ => None,
});
