//! Checks what C passes. An error is the reason to refuse it, and names the parameter.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::time::Duration;

pub(crate) type Checked<T = ()> = Result<T, String>;

#[inline]
pub(crate) fn check<T>(pointer: *const T, name: &str) -> Checked {
    if pointer.is_null() {
        Err(format!("`{name}` is null"))
    } else if !pointer.is_aligned() {
        Err(format!("`{name}` is {pointer:p}, which is not aligned to {} bytes", align_of::<T>()))
    } else {
        Ok(())
    }
}

#[inline]
pub(crate) unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Checked<&'a T> {
    // SAFETY: it is checked, and the rest is the header's rules.
    check(pointer, name).map(|()| unsafe { &*pointer })
}

pub(crate) unsafe fn borrow_optional<'a, T>(
    pointer: *const T,
    name: &str,
) -> Checked<Option<&'a T>> {
    // SAFETY: the header's rules.
    (!pointer.is_null()).then(|| unsafe { borrow(pointer, name) }).transpose()
}

pub(crate) unsafe fn borrow_mut<'a, T>(pointer: *mut T, name: &str) -> Checked<&'a mut T> {
    // SAFETY: it is checked, and the rest is the header's rules.
    check(pointer, name).map(|()| unsafe { &mut *pointer })
}

/// An empty array may have any address.
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Checked<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    } else if len > isize::MAX as usize / size_of::<T>() {
        return Err(format!("`{name}` has {len} elements, which is more than memory can hold"));
    }
    // SAFETY: it is checked, and the rest is the header's rules.
    check(start, name).map(|()| unsafe { std::slice::from_raw_parts(start, len) })
}

/// A copy, which fails rather than aborts if there is no memory for it.
pub(crate) unsafe fn copy_bytes(start: *const u8, len: usize, name: &str) -> Checked<Vec<u8>> {
    // SAFETY: the header's rules.
    let (bytes, mut copy) = (unsafe { array(start, len, name) }?, Vec::new());
    copy.try_reserve_exact(len)
        .map_err(|_| format!("there is no memory for {len} bytes of `{name}`"))?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Checked<&'a str> {
    check(start, name)?;
    // SAFETY: the header's rules.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| format!("`{name}` is not UTF-8 text"))
}

pub(crate) unsafe fn optional_text<'a>(
    start: *const c_char,
    name: &str,
) -> Checked<Option<&'a str>> {
    // SAFETY: the header's rules.
    (!start.is_null()).then(|| unsafe { text(start, name) }).transpose()
}

/// A zero byte would end the text early, so it is spelled out.
pub(crate) fn to_c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// A missing or badly encoded reason must not keep a group alive.
pub(crate) unsafe fn abort_reason(start: *const c_char) -> String {
    if start.is_null() {
        return "no reason was given".into();
    }
    // SAFETY: the header's rules.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

#[inline]
pub(crate) fn natural(number: c_int, name: &str) -> Checked<usize> {
    number.try_into().map_err(|_| format!("`{name}` is {number}, but cannot be negative"))
}

pub(crate) unsafe fn naturals(start: *const c_int, len: usize, name: &str) -> Checked<Vec<usize>> {
    // SAFETY: the header's rules.
    let numbers = unsafe { array(start, len, name) }?;
    let convert = |&number: &c_int| {
        number.try_into().map_err(|_| format!("`{name}` holds {number}, which is negative"))
    };
    numbers.iter().map(convert).collect()
}

/// Only a rank that was refused for being out of range can be too large for it.
pub(crate) fn to_int(rank: usize) -> c_int {
    rank.try_into().unwrap_or(c_int::MAX)
}

pub(crate) fn duration(seconds: f64) -> Checked<Duration> {
    if seconds >= 0.0 {
        Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    } else {
        Err(format!("`seconds` is {seconds}, but must be 0 or more, or INFINITY for no limit"))
    }
}

pub(crate) fn to_seconds(duration: Duration) -> f64 {
    if duration == Duration::MAX { f64::INFINITY } else { duration.as_secs_f64() }
}

/// Where the caller wants a result. The default is nowhere.
pub(crate) struct Out<T>(*mut T);

impl<T> Default for Out<T> {
    fn default() -> Self {
        Self(ptr::null_mut())
    }
}

impl<T> Out<T> {
    #[inline]
    pub unsafe fn required(place: *mut T, name: &str) -> Checked<Self> {
        check(place, name).map(|()| Self(place))
    }

    #[inline]
    pub unsafe fn optional(place: *mut T, name: &str) -> Checked<Self> {
        // SAFETY: the header's rules.
        if place.is_null() { Ok(Self(place)) } else { unsafe { Self::required(place, name) } }
    }

    pub fn set(&self, value: T) {
        self.set_all([value]);
    }

    /// For a parameter that the header describes as an array with room for `values`.
    pub fn set_all(&self, values: impl IntoIterator<Item = T>) {
        for (index, value) in values.into_iter().enumerate().filter(|_| !self.0.is_null()) {
            // SAFETY: it is checked, and the rest is the header's rules.
            unsafe { self.0.add(index).write(value) };
        }
    }
}

impl<T> Out<*mut T> {
    /// The place for a new handle, which holds null until there is one.
    pub unsafe fn handle(place: *mut *mut T, name: &str) -> Checked<Self> {
        // SAFETY: the header's rules.
        unsafe { Self::required(place, name) }.inspect(|out| out.set(ptr::null_mut()))
    }

    pub fn give(&self, handle: T) {
        self.set(Box::into_raw(Box::new(handle)));
    }
}
