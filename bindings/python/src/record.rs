//! Makes the package's dataclasses.

use allfold::Peer;
use pyo3::prelude::*;

pub type Record<'py> = PyResult<Bound<'py, PyAny>>;

/// An instance of a class that the package exports. A field with no value takes the variable of its name.
macro_rules! record {
    ($py:expr, $class:literal $(, $name:ident $(= $value:expr)?)*) => {{
        let fields = pyo3::types::PyDict::new($py);
        $($(let $name = $value;)? fields.set_item(stringify!($name), $name)?;)*
        $py.import("allfold")?.call_method($class, (), Some(&fields))
    }};
}

pub(crate) use record;

pub fn peer<'py>(py: Python<'py>, Peer { rank, host, pid, .. }: &Peer) -> Record<'py> {
    record!(py, "Peer", rank, host, pid)
}
