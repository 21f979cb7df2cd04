//! The objects behind handles.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::c_int;
use std::ops::Deref;
use std::sync::{Arc, PoisonError, RwLock, Weak};

use crate::constants::Handle;
use crate::error::{Error, Result, fail};

/// A kind of object. The macro [`object`] declares one.
pub trait Object: Sized + Send + Sync + 'static {
    const NOUN: &str;
    const NULL: Handle;
    /// The error class of a handle that stands for no such object.
    const CLASS: c_int;

    fn table() -> &'static RwLock<Table<Self>>;

    fn predefined(handle: Handle) -> Option<&'static Self>;
}

macro_rules! object {
    ($type:ty, $noun:literal, $null:expr, $class:expr, $predefined:expr) => {
        impl $crate::handle::Object for $type {
            const NOUN: &str = $noun;
            const NULL: $crate::constants::Handle = $null;
            const CLASS: std::ffi::c_int = $class;

            fn table() -> &'static std::sync::RwLock<$crate::handle::Table<Self>> {
                static TABLE: std::sync::RwLock<$crate::handle::Table<$type>> =
                    std::sync::RwLock::new($crate::handle::Table::EMPTY);
                &TABLE
            }

            #[inline]
            fn predefined(handle: $crate::constants::Handle) -> Option<&'static Self> {
                $predefined(handle)
            }
        }
    };
}

pub(crate) use object;

/// The objects of one kind that the program has made.
pub struct Table<T> {
    objects: BTreeMap<Handle, Arc<T>>,
    /// Freed objects that a call may still use. Its callbacks and its errors need their handles.
    freed: BTreeMap<Handle, Weak<T>>,
    /// The length at which to prune `freed`. It doubles, to keep the cost linear.
    freed_limit: usize,
    /// Numbers are not reused until they wrap, so that the use of a freed handle is an error.
    last_number: Handle,
}

impl<T> Table<T> {
    pub const EMPTY: Self =
        Self { objects: BTreeMap::new(), freed: BTreeMap::new(), freed_limit: 0, last_number: 0 };
}

/// As in MPICH, a handle is two bits that no predefined one has, its kind's null handle, and a number.
const MADE: Handle = 0xc000_0000;
const NUMBERS: Handle = 1 << 26;

/// An object and its handle. It keeps the object alive after the program has freed the handle.
pub struct Ref<T: 'static> {
    handle: Handle,
    place: Place<T>,
}

enum Place<T: 'static> {
    /// Using one takes no lock, and counts no reference.
    Predefined(&'static T),
    Made(Arc<T>),
}

impl<T: Object> Ref<T> {
    /// Gives `object` a handle.
    pub fn insert(object: T) -> Result<Self> {
        let object = Arc::new(object);
        let mut table = T::table().write().unwrap_or_else(PoisonError::into_inner);
        if table.objects.len() == NUMBERS as usize {
            fail!(ERR_NO_MEM, "all {NUMBERS} handles for a {} are in use", T::NOUN);
        }
        loop {
            table.last_number = (table.last_number + 1) % NUMBERS;
            let handle = MADE | T::NULL | table.last_number;
            if let Entry::Vacant(entry) = table.objects.entry(handle) {
                entry.insert(object.clone());
                return Ok(Self { handle, place: Place::Made(object) });
            }
        }
    }

    #[inline(always)]
    pub fn find(handle: Handle) -> Result<Self> {
        match T::predefined(handle) {
            Some(object) => Ok(Self { handle, place: Place::Predefined(object) }),
            None => Self::find_made(handle),
        }
    }

    fn find_made(handle: Handle) -> Result<Self> {
        let table = T::table().read().unwrap_or_else(PoisonError::into_inner);
        let freed = || table.freed.get(&handle)?.upgrade();
        let text = match table.objects.get(&handle).cloned().or_else(freed) {
            Some(object) => return Ok(Self { handle, place: Place::Made(object) }),
            None if handle == T::NULL => format!("the {} is the null handle", T::NOUN),
            None => format!("{handle:#x} is no {}, or has been freed", T::NOUN),
        };
        Err(Error::new(T::CLASS, text))
    }

    /// Every object of this kind that is not predefined.
    pub fn all() -> Vec<Self> {
        let table = T::table().read().unwrap_or_else(PoisonError::into_inner);
        let objects = table.objects.iter();
        objects
            .map(|(&handle, object)| Self { handle, place: Place::Made(object.clone()) })
            .collect()
    }

    /// Ends the handle once nothing uses the object.
    pub fn free(&self) -> Result {
        let mut table = T::table().write().unwrap_or_else(PoisonError::into_inner);
        let Some(object) = table.objects.remove(&self.handle) else {
            return Err(Error::new(
                T::CLASS,
                format_args!("the {} has been freed already", T::NOUN),
            ));
        };
        if table.freed.len() >= table.freed_limit {
            table.freed.retain(|_, object| object.strong_count() > 0);
            table.freed_limit = 2 * table.freed.len();
        }
        table.freed.insert(self.handle, Arc::downgrade(&object));
        Ok(())
    }

    /// Ends the handle now.
    pub fn remove(&self) {
        if !self.is_predefined() {
            T::table().write().unwrap_or_else(PoisonError::into_inner).objects.remove(&self.handle);
        }
    }
}

impl<T> Ref<T> {
    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn is_predefined(&self) -> bool {
        matches!(self.place, Place::Predefined(_))
    }
}

impl<T> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        let place = match &self.place {
            Place::Predefined(object) => Place::Predefined(*object),
            Place::Made(object) => Place::Made(object.clone()),
        };
        Self { handle: self.handle, place }
    }
}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match &self.place {
            Place::Predefined(object) => object,
            Place::Made(object) => object,
        }
    }
}
