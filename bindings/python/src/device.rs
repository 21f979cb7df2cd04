//! The ways to make a group.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;

use allfold::{Context, Options, TcpDevice};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::error::raise;
use crate::group::Group;
use crate::interrupt::{Detached, on_a_thread};
use crate::store::PythonStore;

type Variables = HashMap<String, OsString>;

/// Joins the job that the environment describes, with `overrides` in place of its variables.
#[pyfunction]
pub fn from_env(py: Python<'_>, overrides: Variables) -> PyResult<Group> {
    let unread = RefCell::new(overrides.keys().map(String::as_str).collect::<BTreeSet<_>>());
    let options = Options::from_variables(|name| {
        unread.borrow_mut().remove(name);
        overrides.get(name).cloned().or_else(|| std::env::var_os(name))
    })
    .map_err(raise)?;
    if let Some(name) = unread.borrow().first() {
        return Err(PyTypeError::new_err(format!("there is no setting {name}")));
    }
    on_a_thread(py, move || Context::from_options(&options)).map(Group::from)
}

/// Connections and threads for groups that meet in the caller's store.
#[pyclass(frozen, weakref, module = "allfold._native")]
pub struct Device(Detached<TcpDevice>);

#[pymethods]
impl Device {
    /// `variables` stand for the whole environment.
    #[new]
    fn new(variables: Variables) -> PyResult<Self> {
        let options = Options::from_variables(|name| variables.get(name));
        let device = options.and_then(|options| TcpDevice::new(&options)).map_err(raise)?;
        Ok(Self(device.into()))
    }

    fn connect(&self, store: &Bound<'_, PyAny>, rank: usize, size: usize) -> PyResult<Group> {
        let (py, store) = (store.py(), PythonStore::new(store)?);
        let context = py.detach(|| Context::connect(&store, &self.0, rank, size));
        let group = context.map(Group::from);
        store.into_interruption().map_or_else(|| group.map_err(raise), Err)
    }
}
