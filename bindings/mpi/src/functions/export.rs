//! Turns a Rust function into the symbols that programs call.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::abi::{Abi, Address, Handles, Pointer, Statuses};
use crate::buffer::check_count;
use crate::constants::{COMM_NULL, ERR_INTERN, Handle, SUCCESS};
use crate::error::{Error, Result};
use crate::handle::{Object, Ref};
use crate::raise::raise;
use crate::request::detached;

/// A type that an exported function takes.
pub trait Argument: Sized {
    /// What C passes.
    type Raw: Copy;

    fn read(raw: Self::Raw, abi: Abi) -> Result<Self>;

    /// The communicator that it is, whose handler then gets the function's errors.
    fn comm(_: Self::Raw) -> Option<Handle> {
        None
    }
}

macro_rules! arguments {
    ($(impl $(<$generic:ident>)? for $type:ty: |$raw:ident: $raw_type:ty, $abi:pat_param| $read:expr;)*) => {$(
        impl $(<$generic: Copy>)? Argument for $type {
            type Raw = $raw_type;

            #[inline]
            fn read($raw: $raw_type, $abi: Abi) -> Result<Self> {
                $read
            }
        }
    )*};
}

arguments! {
    impl for c_int: |raw: c_int, _| Ok(raw);
    impl for Handle: |raw: Handle, _| Ok(raw);
    impl for isize: |raw: isize, _| Ok(raw);
    impl for i64: |raw: i64, _| Ok(raw);
    impl for Address: |raw: Address, _| Ok(raw);
    impl for bool: |raw: c_int, _| Ok(raw != 0);
    // A count, which must not be negative.
    impl for usize: |raw: c_int, _| check_count(raw);
    impl for Handles: |raw: Address, abi| Ok(Handles::new(raw, abi));
    impl for Statuses: |raw: Address, abi| Ok(Statuses::new(raw, abi));
    impl<T> for Pointer<T>: |raw: Pointer<T>, _| Ok(raw);
    // A pointer to a function.
    impl<T> for Option<T>: |raw: Option<T>, _| Ok(raw);
}

impl<T: Object> Argument for Ref<T> {
    type Raw = Handle;

    #[inline]
    fn read(raw: Handle, _: Abi) -> Result<Self> {
        Self::find(raw)
    }

    fn comm(raw: Handle) -> Option<Handle> {
        (T::NULL == COMM_NULL).then_some(raw)
    }
}

/// An argument whose error the function wants to see.
impl<T: Argument> Argument for Result<T> {
    type Raw = T::Raw;

    #[inline]
    fn read(raw: T::Raw, abi: Abi) -> Result<Self> {
        Ok(T::read(raw, abi))
    }
}

/// An argument of a function that must know which ABI it was called through.
pub struct WithAbi<T>(pub T, pub Abi);

impl<T: Argument> Argument for WithAbi<T> {
    type Raw = T::Raw;

    fn read(raw: T::Raw, abi: Abi) -> Result<Self> {
        Ok(Self(T::read(raw, abi)?, abi))
    }
}

/// Runs the body of `function`, and returns its error code.
#[inline(always)]
pub fn guard(
    function: &str,
    comm: impl FnOnce() -> Option<Handle>,
    body: impl FnOnce() -> Result,
) -> c_int {
    let error = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => {
            detached::unpack_freed_receives();
            return SUCCESS;
        }
        Ok(Err(error)) => error,
        Err(_) => Error::new(ERR_INTERN, "allfold has panicked, which is a bug"),
    };
    raise(error, function, comm())
}

/// Exports one body as `MPI_Name`, as `PMPI_Name` for profilers, and as `MPIABI_Name`.
macro_rules! symbols {
    ($name:ident, |$abi:pat_param| $arguments:tt -> $output:ty $body:block) => {
        symbols!(@one "MPI_", Mpich, $name, $abi, $arguments, $output, $body);
        symbols!(@one "PMPI_", Mpich, $name, $abi, $arguments, $output, $body);
        symbols!(@one "MPIABI_", Trampoline, $name, $abi, $arguments, $output, $body);
    };
    (@one $prefix:literal, $which:ident, $name:ident, $abi:pat_param, $arguments:tt, $output:ty, $body:block) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C-unwind" fn symbol $arguments -> $output {
                let $abi = $crate::abi::Abi::$which;
                $body
            }
        };
    };
}

/// Defines each function, and exports it with its arguments converted and its errors raised.
macro_rules! export {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> Result $body:block)*) => {$(
        $(#[$doc])*
        #[inline]
        pub(super) fn $name($($argument: $type),*) -> Result $body

        const _: () = {
            use $crate::abi::Abi;
            use $crate::functions::export::*;

            #[allow(unused_variables, reason = "a function may have no argument")]
            fn call(abi: Abi, $($argument: <$type as Argument>::Raw),*) -> c_int {
                guard(
                    concat!("MPI_", stringify!($name)),
                    || None$(.or(<$type as Argument>::comm($argument)))*,
                    || $name($(<$type as Argument>::read($argument, abi)?),*),
                )
            }

            symbols!($name, |abi| ($($argument: <$type as Argument>::Raw),*) -> c_int { call(abi, $($argument),*) });
        };
    )*};
}

/// Exports each function just as it is written.
macro_rules! export_plain {
    ($($(#[$doc:meta])* fn $name:ident $arguments:tt -> $output:ty $body:block)*) => {$(
        const _: () = {
            use $crate::functions::export::symbols;

            symbols!($name, |_| $arguments -> $output $body);
        };
    )*};
}

pub(crate) use {export, export_plain, symbols};
