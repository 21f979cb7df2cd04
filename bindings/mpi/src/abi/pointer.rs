//! Pointers to buffers, values, arrays, texts and handles.

use std::ffi::{CStr, c_char, c_int};
use std::{ptr, slice};

use super::Abi;
use crate::constants::{Handle, IN_PLACE};
use crate::error::{Error, Result, fail};
use crate::handle::{Object, Ref};

/// The address of a buffer, or a value that only the program understands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(pub usize);

impl Address {
    pub const NULL: Self = Self(0);

    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    /// An offset from `MPI_BOTTOM` reaches any memory, so this is arithmetic on numbers.
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    pub fn as_ptr(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0)
    }

    pub fn is_in_place(self) -> bool {
        self.0 == IN_PLACE
    }
}

/// A value or an array in the caller's memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    pub fn address(self) -> Address {
        Address::of(self.0)
    }

    fn checked(self) -> Result<*mut T> {
        if self.0.is_null() {
            fail!(ERR_ARG, "a pointer that it needs is null");
        }
        Ok(self.0)
    }

    pub fn get(self) -> Result<T> {
        self.get_at(0)
    }

    pub fn set(self, value: T) -> Result {
        self.set_at(0, value)
    }

    pub fn get_at(self, index: usize) -> Result<T> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.checked()?.add(index).read() })
    }

    pub fn set_at(self, index: usize, value: T) -> Result {
        // SAFETY: the caller's promise.
        unsafe { self.checked()?.add(index).write(value) };
        Ok(())
    }

    pub fn read(&self, len: usize) -> Result<&[T]> {
        // SAFETY: the caller's promise.
        Ok(if len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.checked()?, len) } })
    }

    pub fn write(self, values: impl IntoIterator<Item = T>) -> Result {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.set_at(index, value))
    }
}

impl Pointer<c_int> {
    pub fn set_flag(self, flag: bool) -> Result {
        self.set(flag.into())
    }

    /// Writes a rank, a size or a length that is known to fit.
    pub fn set_number(self, number: usize) -> Result {
        self.set(number as c_int)
    }
}

impl Pointer<c_char> {
    pub fn text(&self) -> Result<&[u8]> {
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.checked()?) }.to_bytes())
    }

    /// Writes as much of `text` as fits in `capacity` with a final zero, and returns that length.
    pub fn set_text(self, text: &[u8], capacity: usize) -> Result<usize> {
        let text = &text[..text.len().min(capacity - 1)];
        self.write(text.iter().chain([&0]).map(|&byte| byte as c_char))?;
        Ok(text.len())
    }
}

/// One handle, or an array of them, in the caller's memory.
#[derive(Clone, Copy)]
pub struct Handles {
    start: Address,
    abi: Abi,
}

impl Handles {
    pub fn new(start: Address, abi: Abi) -> Self {
        Self { start, abi }
    }

    fn pointer<T>(self) -> Pointer<T> {
        Pointer(self.start.as_ptr().cast())
    }

    pub fn get_at(self, index: usize) -> Result<Handle> {
        match self.abi {
            Abi::Mpich => self.pointer().get_at(index),
            Abi::Trampoline => self.pointer::<usize>().get_at(index).map(|wide| wide as Handle),
        }
    }

    pub fn set_at(self, index: usize, handle: Handle) -> Result {
        match self.abi {
            Abi::Mpich => self.pointer().set_at(index, handle),
            Abi::Trampoline => self.pointer().set_at(index, handle as usize),
        }
    }

    pub fn set(self, handle: Handle) -> Result {
        self.set_at(0, handle)
    }

    pub fn find<T: Object>(self) -> Result<Ref<T>> {
        Ref::find(self.get_at(0)?)
    }

    /// Hands a new object to the caller.
    pub fn give<T: Object>(self, object: T) -> Result {
        self.set(T::NULL)?;
        self.set(Ref::insert(object)?.handle())
    }

    /// The object that the caller wants to free, unless it is predefined.
    pub fn find_to_free<T: Object>(self) -> Result<Ref<T>> {
        let object = self.find::<T>()?;
        if object.is_predefined() {
            let text = format_args!("a predefined {} cannot be freed", T::NOUN);
            return Err(Error::new(T::CLASS, text));
        }
        Ok(object)
    }

    /// Ends the caller's handle, and sets it to null.
    pub fn free<T: Object>(self) -> Result {
        self.find_to_free::<T>()?.free()?;
        self.set(T::NULL)
    }
}
