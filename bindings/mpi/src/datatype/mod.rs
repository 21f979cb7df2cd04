//! Datatypes.

pub mod array;
pub mod external;
mod layout;
mod predefined;

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

pub use self::layout::{Block, Layout};
pub use self::predefined::{BYTE, Element, Scalar, named};
use crate::attribute::Attributes;
use crate::constants::*;
use crate::handle::{Ref, object};

pub struct Datatype {
    pub layout: Arc<Layout>,
    pub contents: Contents,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
}

object!(Datatype, "datatype", DATATYPE_NULL, ERR_TYPE, predefined::find);

/// The constructor that made a datatype, and its arguments as `MPI_Type_get_contents` lists them.
#[derive(Clone)]
pub struct Contents {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<isize>,
    pub datatypes: Vec<Ref<Datatype>>,
}

impl Contents {
    pub fn new(
        combiner: c_int,
        integers: &[&[c_int]],
        addresses: &[isize],
        datatypes: &[Ref<Datatype>],
    ) -> Self {
        Self {
            combiner,
            integers: integers.concat(),
            addresses: addresses.into(),
            datatypes: datatypes.into(),
        }
    }

    /// Whether the program must not free the datatype.
    pub fn is_permanent(&self) -> bool {
        matches!(
            self.combiner,
            COMBINER_NAMED | COMBINER_F90_INTEGER | COMBINER_F90_REAL | COMBINER_F90_COMPLEX
        )
    }
}

impl Datatype {
    pub fn new(layout: impl Into<Arc<Layout>>, contents: Contents) -> Self {
        Self {
            layout: layout.into(),
            contents,
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }
}
