//! The names from MPI-1 that later versions replaced.

use super::attributes::*;
use super::constructors::{Type_create_hindexed, Type_create_hvector, Type_create_struct};
use super::errors::{Comm_create_errhandler, Comm_get_errhandler, Comm_set_errhandler};
use super::prelude::*;
use crate::attribute::{CopyFunction, DeleteFunction, Key};
use crate::handler::{ErrorHandler, HandlerFunction};

export!(
    fn Keyval_create(
        copy: Option<CopyFunction>,
        delete: Option<DeleteFunction>,
        key: Pointer<Handle>,
        state: Address,
    ) -> Result {
        Comm_create_keyval(copy, delete, key, state)
    }

    fn Keyval_free(key: Pointer<Handle>) -> Result {
        Comm_free_keyval(key)
    }

    fn Attr_put(comm: Ref<Comm>, key: Ref<Key>, value: Address) -> Result {
        Comm_set_attr(comm, key, value)
    }

    fn Attr_get(
        comm: Ref<Comm>,
        key: Handle,
        value: Pointer<Address>,
        found: Pointer<c_int>,
    ) -> Result {
        Comm_get_attr(comm, key, value, found)
    }

    fn Attr_delete(comm: Ref<Comm>, key: Ref<Key>) -> Result {
        Comm_delete_attr(comm, key)
    }

    fn Errhandler_create(function: Option<HandlerFunction>, handler: Handles) -> Result {
        Comm_create_errhandler(function, handler)
    }

    fn Errhandler_set(comm: Ref<Comm>, handler: Ref<ErrorHandler>) -> Result {
        Comm_set_errhandler(comm, handler)
    }

    fn Errhandler_get(comm: Ref<Comm>, handler: Handles) -> Result {
        Comm_get_errhandler(comm, handler)
    }

    fn Address(location: isize, address: Pointer<isize>) -> Result {
        address.set(location)
    }

    fn Type_extent(datatype: Ref<Datatype>, extent: Pointer<isize>) -> Result {
        extent.set(datatype.layout.extent())
    }

    fn Type_lb(datatype: Ref<Datatype>, bound: Pointer<isize>) -> Result {
        bound.set(datatype.layout.bounds.start)
    }

    fn Type_ub(datatype: Ref<Datatype>, bound: Pointer<isize>) -> Result {
        bound.set(datatype.layout.bounds.end)
    }

    fn Type_hvector(
        count: usize,
        len: usize,
        stride: isize,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        Type_create_hvector(count, len, stride, old, new)
    }

    fn Type_hindexed(
        count: usize,
        lens: Pointer<c_int>,
        offsets: Pointer<isize>,
        old: Ref<Datatype>,
        new: Handles,
    ) -> Result {
        Type_create_hindexed(count, lens, offsets, old, new)
    }

    fn Type_struct(
        count: usize,
        lens: Pointer<c_int>,
        offsets: Pointer<isize>,
        fields: Handles,
        new: Handles,
    ) -> Result {
        Type_create_struct(count, lens, offsets, fields, new)
    }
);
