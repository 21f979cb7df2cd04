//! Error codes and error handlers.

use super::export::export_plain;
use super::prelude::*;
use crate::error;
use crate::handler::{ErrorHandler, HandlerFunction};
use crate::raise::{call_handler, raise};

fn class_of(code: c_int) -> Result<c_int> {
    let Some(class) = error::class_of(code) else { fail!(ERR_ARG, "{code} is not an error code") };
    Ok(class)
}

export!(
    fn Error_class(code: c_int, class: Pointer<c_int>) -> Result {
        class.set(class_of(code)?)
    }

    fn Error_string(code: c_int, text: Pointer<c_char>, len: Pointer<c_int>) -> Result {
        len.set_number(text.set_text(&error::text_of(code), MAX_ERROR_STRING)?)
    }

    fn Add_error_class(class: Pointer<c_int>) -> Result {
        class.set(error::add_code(None))
    }

    fn Add_error_code(class: c_int, code: Pointer<c_int>) -> Result {
        code.set(error::add_code(Some(class_of(class)?)))
    }

    fn Add_error_string(code: c_int, text: Pointer<c_char>) -> Result {
        error::set_text(code, text.text()?)
    }

    /// A function has one handler for good, so no handle on it needs counting.
    fn Comm_create_errhandler(function: Option<HandlerFunction>, handler: Handles) -> Result {
        let Some(function) = function else { fail!(ERR_ARG, "the function is null") };
        let is_same = |other: &Ref<ErrorHandler>| matches!(**other, ErrorHandler::Custom(other) if std::ptr::fn_addr_eq(other, function));
        match Ref::all().into_iter().find(is_same) {
            Some(same) => handler.set(same.handle()),
            None => handler.give(ErrorHandler::Custom(function)),
        }
    }

    fn Errhandler_free(handler: Handles) -> Result {
        handler.find::<ErrorHandler>()?;
        handler.set(ERRHANDLER_NULL)
    }

    fn Comm_set_errhandler(comm: Ref<Comm>, handler: Ref<ErrorHandler>) -> Result {
        *lock(&comm.handler) = handler;
        Ok(())
    }

    fn Comm_get_errhandler(comm: Ref<Comm>, handler: Handles) -> Result {
        handler.set(lock(&comm.handler).handle())
    }
);

export_plain!(
    /// It catches no panic, so that the handler can throw a C++ exception through it.
    fn Comm_call_errhandler(comm: Handle, code: c_int) -> c_int {
        match Ref::find(comm) {
            Ok(comm) => call_handler(&comm, code),
            Err(error) => return raise(error, "MPI_Comm_call_errhandler", None),
        }
        SUCCESS
    }
);
