//! The ways to make a group.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allfold::{Context, Error, Options, TcpDevice};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::error::raise;
use crate::exit::{Close, close_at_exit};
use crate::group::Group;
use crate::interrupt::try_interruptible;
use crate::python_store::PythonStore;
use crate::store;

pub type Variables = HashMap<String, OsString>;

pub fn variable(overrides: &Variables, name: &str) -> Option<OsString> {
    overrides.get(name).cloned().or_else(|| std::env::var_os(name))
}

/// The environment's settings, with `overrides` in place of its variables.
fn options(overrides: &Variables) -> PyResult<Options> {
    let unread = RefCell::new(overrides.keys().map(String::as_str).collect::<BTreeSet<_>>());
    let options = Options::from_variables(|name| {
        unread.borrow_mut().remove(name);
        variable(overrides, name)
    })
    .map_err(raise)?;
    match unread.into_inner().first() {
        Some(name) => Err(PyTypeError::new_err(format!("there is no setting {name}"))),
        None => Ok(options),
    }
}

/// Joins the job that the environment describes. With `beside_mpi`, mpi4py may need the launcher too.
#[pyfunction]
pub fn from_env(py: Python<'_>, overrides: Variables, beside_mpi: bool) -> PyResult<Group> {
    let mut options = options(&overrides)?;
    if beside_mpi {
        options.__share_launcher();
    }
    try_interruptible(py, || Context::from_options(&options).map(Group::from))
}

/// Waits in the settings' store until a group admits this process.
#[pyfunction]
pub fn join(py: Python<'_>, overrides: Variables) -> PyResult<Group> {
    let options = options(&overrides)?;
    try_interruptible(py, || {
        Context::join(&store::open(&options)?, &TcpDevice::new(&options)?).map(Group::from)
    })
}

#[pyfunction]
pub fn from_all_gather(
    py: Python<'_>,
    overrides: Variables,
    rank: usize,
    size: usize,
    all_gather: Py<PyAny>,
) -> PyResult<Group> {
    let (options, mut raised) = (options(&overrides)?, None);
    let context = py.detach(|| {
        Context::from_all_gather(&TcpDevice::new(&options)?, rank, size, |own| {
            let all = Python::attach(|py| all_gather.bind(py).call1((own,))?.extract());
            all.map_err(|error: PyErr| {
                raised = Some(error);
                Error::rendezvous("the all-gather raised")
            })
        })
    });
    raised.map_or_else(|| context.map(Group::from).map_err(raise), Err)
}

/// Connections and threads for groups that meet in the caller's store.
#[pyclass(frozen, weakref, module = "allfold._native")]
pub struct Device(Arc<SharedDevice>);

#[pymethods]
impl Device {
    /// `variables` stand for the whole environment.
    #[new]
    fn new(py: Python<'_>, variables: Variables) -> PyResult<Self> {
        let options = Options::from_variables(|name| variables.get(name));
        let device = options.and_then(|options| TcpDevice::new(&options)).map_err(raise)?;
        let device = Arc::new(SharedDevice(Mutex::new(Some(device)).into()));
        close_at_exit(py, &device);
        Ok(Self(device))
    }

    fn connect(&self, store: &Bound<'_, PyAny>, rank: usize, size: usize) -> PyResult<Group> {
        let (py, store) = (store.py(), PythonStore::new(store)?);
        let device = self.0.handle().clone().expect("it is closed only after Python has ended");
        let context = py.detach(|| Context::connect(&store, &device, rank, size));
        let group = context.map(Group::from);
        store.into_interruption().map_or_else(|| group.map_err(raise), Err)
    }
}

/// PyTorch never frees a backend that is still in use at exit, so its device must be closed for it.
struct SharedDevice(Detached<Mutex<Option<TcpDevice>>>);

impl SharedDevice {
    fn handle(&self) -> MutexGuard<'_, Option<TcpDevice>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Close for SharedDevice {
    fn close(&self) {
        *self.handle() = None;
    }
}
