//! Fortran's handles and statuses.

use super::export::export_plain;
use super::prelude::*;

export!(
    /// Fortran's status has C's layout.
    fn Status_c2f(from: Statuses, to: Statuses) -> Result {
        to.set(from.get()?);
        to.set_error(from.error()?);
        Ok(())
    }

    fn Status_f2c(from: Statuses, to: Statuses) -> Result {
        Status_c2f(from, to)
    }
);

/// Fortran's handles are C's.
macro_rules! conversions {
    ($($name:ident)*) => {
        export_plain! { $(fn $name(handle: Handle) -> usize { handle as usize })* }
    };
}

conversions! {
    Comm_c2f Comm_f2c Errhandler_c2f Errhandler_f2c File_c2f File_f2c Group_c2f Group_f2c Info_c2f
    Info_f2c Message_c2f Message_f2c Op_c2f Op_f2c Request_c2f Request_f2c Type_c2f Type_f2c Win_c2f
    Win_f2c
}

/// MPItrampoline calls it once it has loaded us.
#[unsafe(no_mangle)]
extern "C" fn mpiwrapper_export_fortran_constants_() {}
