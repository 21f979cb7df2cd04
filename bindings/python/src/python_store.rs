//! A store whose methods are Python's.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use allfold::store::{Bytes, Store};
use allfold::{Error, Result};
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

/// Wraps an object with the methods of `allfold._torch.store.Store`.
pub struct PythonStore {
    object: Py<PyAny>,
    name: String,
    /// This host's end of the route to the store, and the store's.
    route: Option<(IpAddr, IpAddr)>,
    /// A `KeyboardInterrupt` or the like, which must reach the caller as it is.
    interruption: OnceLock<PyErr>,
}

impl PythonStore {
    pub fn new(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            name: object.to_string(),
            route: object.call_method0("route")?.extract()?,
            object: object.clone().unbind(),
            interruption: OnceLock::new(),
        })
    }

    pub fn into_interruption(self) -> Option<PyErr> {
        self.interruption.into_inner()
    }

    fn call<T>(&self, method: &str, arguments: impl for<'py> PyCallArgs<'py>) -> Result<T>
    where
        T: for<'py> FromPyObjectOwned<'py>,
    {
        if self.interruption.get().is_some() {
            return Err(Error::store(&self.name, "interrupted"));
        }
        Python::attach(|py| {
            let value = self.object.bind(py).call_method1(method, arguments);
            value.and_then(|value| value.extract().map_err(Into::into)).map_err(|error| {
                let failure = Error::store(&self.name, &error);
                if !error.is_instance_of::<PyException>(py) {
                    self.interruption.get_or_init(|| error);
                }
                failure
            })
        })
    }
}

impl Store for PythonStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.call::<Py<PyAny>>("set", (key, value)).map(drop)
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        Ok(self.call::<Option<Vec<u8>>>("get", (key,))?.map(Bytes::from))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        let missing: Vec<String> = self.call("wait", (keys, timeout.as_secs_f64()))?;
        if missing.is_empty() { Ok(()) } else { Err(Error::store_timed_out(missing, timeout)) }
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.call("add", (key, amount))
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        self.call::<Vec<u8>>("compare_set", (key, expected, desired)).map(Bytes::from)
    }

    fn delete(&self, key: &str) -> Result<bool> {
        self.call("delete", (key,))
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.route.map(|(local, _)| local)
    }

    fn server_address(&self) -> Option<IpAddr> {
        self.route.map(|(_, server)| server)
    }
}
