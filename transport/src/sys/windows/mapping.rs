//! A named mapping that the paging file backs. Its name goes with its last handle.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::{self, NonNull};

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_WRITE, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile,
    OpenFileMappingW, PAGE_READWRITE, UnmapViewOfFile,
};

use crate::sys::shared_memory::{Part, Place};

pub type Opening = OwnedHandle;

#[derive(Debug)]
pub struct Mapping(NonNull<u8>);

impl Mapping {
    /// A page lies in the NUMA node of whoever touches it first, so parts need nothing.
    pub fn create(place: &mut Place, len: usize, _part: Part) -> io::Result<(Self, Opening)> {
        let (name, high, low) = (name(place), (len as u64 >> 32) as u32, len as u32);
        // SAFETY: `name` ends in a zero, and the new handle has no other owner. The default
        // security admits this user, and all pages are committed now.
        let handle = unsafe {
            own(CreateFileMappingW(
                INVALID_HANDLE_VALUE,
                ptr::null(),
                PAGE_READWRITE,
                high,
                low,
                name.as_ptr(),
            ))?
        };
        Ok((Self::of(&handle, len)?, handle))
    }

    pub fn open(place: &Place, len: usize, _part: Part) -> io::Result<Self> {
        let name = name(place);
        // SAFETY: `name` ends in a zero, and the new handle has no other owner.
        Self::of(&unsafe { own(OpenFileMappingW(FILE_MAP_WRITE, 0, name.as_ptr()))? }, len)
    }

    fn of(handle: &OwnedHandle, len: usize) -> io::Result<Self> {
        // SAFETY: the system picks an address that nothing uses, and fails if `len` is too much.
        let view = unsafe { MapViewOfFile(handle.as_raw_handle(), FILE_MAP_WRITE, 0, 0, len) };
        NonNull::new(view.Value.cast()).map(Self).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the view is ours, and whoever used it held this mapping.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.0.as_ptr().cast() }) };
    }
}

fn name(place: &Place) -> Vec<u16> {
    format!("Local\\{}\0", place.label()).encode_utf16().collect()
}

/// # Safety
///
/// `handle` must be null, or open and without an owner.
unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller's promise.
    unsafe { HandleOrNull::from_raw_handle(handle) }
        .try_into()
        .map_err(|_| io::Error::last_os_error())
}
