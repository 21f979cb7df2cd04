//! Handles that are dropped without the GIL.

use pyo3::Python;

/// A handle whose drop may wait for peers, and so must not hold the GIL.
pub struct Detached<T: Send>(Option<T>);

impl<T: Send> From<T> for Detached<T> {
    fn from(handle: T) -> Self {
        Self(Some(handle))
    }
}

impl<T: Send> std::ops::Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is empty only while it is dropped")
    }
}

impl<T: Send> Drop for Detached<T> {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| self.0 = None));
    }
}
