//! The attributes of communicators and datatypes.

use super::prelude::*;
use crate::attribute::{CopyFunction, DeleteFunction, Key};
use crate::error::LAST_CLASS;

/// The address of the value of an attribute that MPI defines. Some have none.
fn predefined(key: Handle) -> Option<Option<Address>> {
    let value: &'static c_int = match key.cast_signed() {
        TAG_UB => &c_int::MAX,
        HOST => &PROC_NULL,
        IO => &ANY_SOURCE,
        WTIME_IS_GLOBAL => &0,
        LASTUSEDCODE => return Some(Some(Address::of(LAST_CLASS.as_ptr()))),
        UNIVERSE_SIZE | APPNUM => return Some(None),
        _ => return None,
    };
    Some(Some(Address::of(value)))
}

fn report(attribute: Option<Address>, value: Pointer<Address>, found: Pointer<c_int>) -> Result {
    value.write(attribute)?;
    found.set_flag(attribute.is_some())
}

export!(
    /// A key is an `int` in both ABIs.
    fn Comm_create_keyval(
        copy: Option<CopyFunction>,
        delete: Option<DeleteFunction>,
        key: Pointer<Handle>,
        state: Address,
    ) -> Result {
        key.set(Ref::insert(Key { copy, delete, state })?.handle())
    }

    fn Comm_free_keyval(key: Pointer<Handle>) -> Result {
        Ref::<Key>::find(key.get()?)?.free()?;
        key.set(KEYVAL_INVALID.cast_unsigned())
    }

    fn Comm_set_attr(comm: Ref<Comm>, key: Ref<Key>, value: Address) -> Result {
        comm.attributes.set(comm.handle(), key, value)
    }

    fn Comm_get_attr(
        comm: Ref<Comm>,
        key: Handle,
        value: Pointer<Address>,
        found: Pointer<c_int>,
    ) -> Result {
        match predefined(key) {
            Some(attribute) => report(attribute, value, found),
            None => report(comm.attributes.get(&Ref::find(key)?), value, found),
        }
    }

    fn Comm_delete_attr(comm: Ref<Comm>, key: Ref<Key>) -> Result {
        comm.attributes.delete(comm.handle(), &key)
    }

    fn Type_create_keyval(
        copy: Option<CopyFunction>,
        delete: Option<DeleteFunction>,
        key: Pointer<Handle>,
        state: Address,
    ) -> Result {
        Comm_create_keyval(copy, delete, key, state)
    }

    fn Type_free_keyval(key: Pointer<Handle>) -> Result {
        Comm_free_keyval(key)
    }

    fn Type_set_attr(datatype: Ref<Datatype>, key: Ref<Key>, value: Address) -> Result {
        datatype.attributes.set(datatype.handle(), key, value)
    }

    fn Type_get_attr(
        datatype: Ref<Datatype>,
        key: Ref<Key>,
        value: Pointer<Address>,
        found: Pointer<c_int>,
    ) -> Result {
        report(datatype.attributes.get(&key), value, found)
    }

    fn Type_delete_attr(datatype: Ref<Datatype>, key: Ref<Key>) -> Result {
        datatype.attributes.delete(datatype.handle(), &key)
    }
);
