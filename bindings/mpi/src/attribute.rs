//! The values that a program attaches to communicators and datatypes.

use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::Address;
use crate::constants::*;
use crate::error::{Error, Result, lock};
use crate::handle::{Ref, object};

pub type CopyFunction =
    unsafe extern "C" fn(usize, Handle, Address, Address, *mut Address, *mut c_int) -> c_int;
pub type DeleteFunction = unsafe extern "C" fn(usize, Handle, Address, Address) -> c_int;

/// What MPI calls a keyval.
pub struct Key {
    pub copy: Option<CopyFunction>,
    pub delete: Option<DeleteFunction>,
    pub state: Address,
}

object!(Key, "attribute key", KEYVAL_INVALID as Handle, ERR_KEYVAL, |_| None);

/// One object's attributes, oldest first. Callbacks run without the lock, since they may call MPI.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Ref<Key>, Address)>>);

impl Attributes {
    pub fn get(&self, key: &Ref<Key>) -> Option<Address> {
        lock(&self.0).iter().find(|(other, _)| other.handle() == key.handle()).map(|entry| entry.1)
    }

    pub fn set(&self, owner: Handle, key: Ref<Key>, value: Address) -> Result {
        self.delete(owner, &key)?;
        lock(&self.0).push((key, value));
        Ok(())
    }

    /// The attribute is gone even if its callback fails, so that its owner can still be freed.
    pub fn delete(&self, owner: Handle, key: &Ref<Key>) -> Result {
        let Some(value) = self.get(key) else { return Ok(()) };
        // SAFETY: the program gave the callback for this use.
        let call = |delete: DeleteFunction| unsafe {
            delete(owner as usize, key.handle(), value, key.state)
        };
        let code = key.delete.map_or(SUCCESS, call);
        lock(&self.0).retain(|(other, _)| other.handle() != key.handle());
        Error::check_callback(code, "attribute's delete")
    }

    /// Deletes them all, newest first.
    pub fn clear(&self, owner: Handle) -> Result {
        loop {
            let Some((key, _)) = lock(&self.0).last().cloned() else { return Ok(()) };
            self.delete(owner, &key)?;
        }
    }

    /// Those that a duplicate of `owner` starts with.
    pub fn duplicate(&self, owner: Handle) -> Result<Self> {
        let originals = lock(&self.0).clone();
        let mut copies = Vec::new();
        for (key, value) in originals {
            let Some(copy) = key.copy else { continue };
            let (mut copied, mut keep) = (Address::NULL, 0);
            // SAFETY: the program gave the callback for this use.
            let code = unsafe {
                copy(owner as usize, key.handle(), key.state, value, &mut copied, &mut keep)
            };
            Error::check_callback(code, "attribute's copy")?;
            if keep != 0 {
                copies.push((key, copied));
            }
        }
        Ok(Self(Mutex::new(copies)))
    }
}

/// The callback `MPI_COMM_DUP_FN` and its like, under the name that MPICH's header gives them.
#[unsafe(export_name = "MPIR_Dup_fn")]
unsafe extern "C" fn copy_value(
    _: usize,
    _: Handle,
    _: Address,
    value: Address,
    copied: *mut Address,
    keep: *mut c_int,
) -> c_int {
    // SAFETY: a copy callback gets valid places for its results.
    unsafe { (*copied, *keep) = (value, 1) };
    SUCCESS
}

variable!("MPIABI_DUP_FN", CopyFunction, copy_value);
variable!("MPIABI_COMM_DUP_FN", CopyFunction, copy_value);
variable!("MPIABI_TYPE_DUP_FN", CopyFunction, copy_value);
variable!("MPIABI_WIN_DUP_FN", CopyFunction, copy_value);
