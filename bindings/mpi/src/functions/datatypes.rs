//! Asking about datatypes, counting with them, and packing.

use std::ops::Range;

use super::prelude::*;
use crate::datatype::{external, named};

/// A number as an `int`, or `MPI_UNDEFINED` if there is none or it does not fit.
fn narrow(number: Option<usize>) -> c_int {
    number.and_then(|number| number.try_into().ok()).unwrap_or(UNDEFINED)
}

fn report_bounds(bounds: &Range<isize>, lower: Pointer<isize>, extent: Pointer<isize>) -> Result {
    lower.set(bounds.start)?;
    extent.set(bounds.end - bounds.start)
}

/// Takes `len` bytes at `position` of a packed buffer, and returns their address and their end.
fn advance(packed: Address, size: isize, position: isize, len: usize) -> Result<(Address, isize)> {
    match position.checked_add_unsigned(len) {
        _ if len > 0 && packed == Address::NULL => fail!(ERR_BUFFER, "the packed buffer is null"),
        Some(end) if position >= 0 && end <= size => Ok((packed.offset(position), end)),
        _ => fail!(
            ERR_TRUNCATE,
            "{len} bytes from position {position} do not lie in a buffer of {size}"
        ),
    }
}

/// The bytes that `count` items have in the format called `format`.
fn external_size(format: Pointer<c_char>, count: usize, datatype: &Datatype) -> Result<usize> {
    if format.text()? != b"external32" {
        fail!(
            ERR_UNSUPPORTED_DATAREP,
            "the format is \"{}\", and not \"external32\"",
            format.text()?.escape_ascii()
        );
    }
    Ok(count.saturating_mul(datatype.layout.external_size))
}

export!(
    /// A datatype is ready as soon as it is made.
    fn Type_commit(datatype: Handles) -> Result {
        datatype.find::<Datatype>().map(drop)
    }

    fn Type_free(handle: Handles) -> Result {
        let datatype = handle.find::<Datatype>()?;
        if datatype.contents.is_permanent() {
            fail!(ERR_TYPE, "a predefined datatype cannot be freed");
        }
        datatype.attributes.clear(datatype.handle())?;
        handle.free::<Datatype>()
    }

    fn Type_size(datatype: Ref<Datatype>, size: Pointer<c_int>) -> Result {
        size.set(narrow(Some(datatype.layout.size)))
    }

    fn Type_size_x(datatype: Ref<Datatype>, size: Pointer<usize>) -> Result {
        size.set(datatype.layout.size)
    }

    fn Type_get_extent(
        datatype: Ref<Datatype>,
        lower: Pointer<isize>,
        extent: Pointer<isize>,
    ) -> Result {
        report_bounds(&datatype.layout.bounds, lower, extent)
    }

    fn Type_get_extent_x(
        datatype: Ref<Datatype>,
        lower: Pointer<isize>,
        extent: Pointer<isize>,
    ) -> Result {
        Type_get_extent(datatype, lower, extent)
    }

    fn Type_get_true_extent(
        datatype: Ref<Datatype>,
        lower: Pointer<isize>,
        extent: Pointer<isize>,
    ) -> Result {
        report_bounds(&datatype.layout.true_bounds, lower, extent)
    }

    fn Type_get_true_extent_x(
        datatype: Ref<Datatype>,
        lower: Pointer<isize>,
        extent: Pointer<isize>,
    ) -> Result {
        Type_get_true_extent(datatype, lower, extent)
    }

    fn Type_get_envelope(
        datatype: Ref<Datatype>,
        integers: Pointer<c_int>,
        addresses: Pointer<c_int>,
        datatypes: Pointer<c_int>,
        combiner: Pointer<c_int>,
    ) -> Result {
        let contents = &datatype.contents;
        integers.set_number(contents.integers.len())?;
        addresses.set_number(contents.addresses.len())?;
        datatypes.set_number(contents.datatypes.len())?;
        combiner.set(contents.combiner)
    }

    fn Type_get_contents(
        datatype: Ref<Datatype>,
        integer_room: usize,
        address_room: usize,
        datatype_room: usize,
        integers: Pointer<c_int>,
        addresses: Pointer<isize>,
        datatypes: Handles,
    ) -> Result {
        let contents = &datatype.contents;
        if contents.combiner == COMBINER_NAMED {
            fail!(ERR_TYPE, "a predefined datatype has no contents");
        } else if integer_room < contents.integers.len()
            || address_room < contents.addresses.len()
            || datatype_room < contents.datatypes.len()
        {
            fail!(ERR_ARG, "an array is shorter than MPI_Type_get_envelope asks for");
        }
        integers.write(contents.integers.iter().copied())?;
        addresses.write(contents.addresses.iter().copied())?;
        contents.datatypes.iter().enumerate().try_for_each(|(index, old)| {
            // The program frees those that it can, so each gets a handle of its own.
            let copy = || Ref::insert(Datatype::new(old.layout.clone(), old.contents.clone()));
            datatypes.set_at(
                index,
                if old.contents.is_permanent() { old.handle() } else { copy()?.handle() },
            )
        })
    }

    fn Type_match_size(class: c_int, size: c_int, datatype: Handles) -> Result {
        let name = match class {
            TYPECLASS_REAL => "REAL",
            TYPECLASS_INTEGER => "INTEGER",
            TYPECLASS_COMPLEX => "COMPLEX",
            _ => fail!(ERR_ARG, "{class} is not a class of datatypes"),
        };
        let Some(handle) = named(&format!("MPI_{name}{size}")) else {
            fail!(ERR_ARG, "no {name} has {size} bytes")
        };
        datatype.set(handle)
    }

    fn Get_count(status: Statuses, datatype: Ref<Datatype>, count: Pointer<c_int>) -> Result {
        let (bytes, size) = (status.get()?.bytes, datatype.layout.size);
        count.set(narrow(bytes.is_multiple_of(size).then(|| bytes / size.max(1))))
    }

    fn Get_elements(status: Statuses, datatype: Ref<Datatype>, count: Pointer<c_int>) -> Result {
        count.set(narrow(datatype.layout.basics_in(status.get()?.bytes)))
    }

    fn Get_elements_x(status: Statuses, datatype: Ref<Datatype>, count: Pointer<i64>) -> Result {
        count.set(
            datatype
                .layout
                .basics_in(status.get()?.bytes)
                .map_or(UNDEFINED.into(), |count| count as i64),
        )
    }

    fn Status_set_elements(status: Statuses, datatype: Ref<Datatype>, count: c_int) -> Result {
        Status_set_elements_x(status, datatype, count.into())
    }

    fn Status_set_elements_x(status: Statuses, datatype: Ref<Datatype>, count: i64) -> Result {
        let Some(bytes) =
            usize::try_from(count).ok().and_then(|count| datatype.layout.bytes_of(count))
        else {
            fail!(ERR_COUNT, "no message of this datatype has {count} elements");
        };
        status.set(Status { bytes, ..status.get()? });
        Ok(())
    }

    fn Pack_size(
        count: usize,
        datatype: Ref<Datatype>,
        _comm: Ref<Comm>,
        size: Pointer<c_int>,
    ) -> Result {
        size.set(narrow(count.checked_mul(datatype.layout.size)))
    }

    fn Pack(
        start: Address,
        count: c_int,
        datatype: Handle,
        packed: Address,
        size: usize,
        position: Pointer<c_int>,
        _comm: Ref<Comm>,
    ) -> Result {
        let buffer = Buffer::new(start, count, datatype)?;
        let (place, end) = advance(packed, size as isize, position.get()? as isize, buffer.len())?;
        // SAFETY: `advance` has checked the room.
        unsafe { buffer.pack(place) };
        position.set(end as c_int)
    }

    fn Unpack(
        packed: Address,
        size: usize,
        position: Pointer<c_int>,
        start: Address,
        count: c_int,
        datatype: Handle,
        _comm: Ref<Comm>,
    ) -> Result {
        let buffer = Buffer::new(start, count, datatype)?;
        let (place, end) = advance(packed, size as isize, position.get()? as isize, buffer.len())?;
        // SAFETY: `advance` has checked the length.
        unsafe { buffer.unpack(place, buffer.len()) };
        position.set(end as c_int)
    }

    fn Pack_external_size(
        format: Pointer<c_char>,
        count: usize,
        datatype: Ref<Datatype>,
        size: Pointer<usize>,
    ) -> Result {
        size.set(external_size(format, count, &datatype)?)
    }

    fn Pack_external(
        format: Pointer<c_char>,
        start: Address,
        count: c_int,
        datatype: Handle,
        packed: Address,
        size: isize,
        position: Pointer<isize>,
    ) -> Result {
        let Buffer { start, count, datatype } = Buffer::new(start, count, datatype)?;
        let (place, end) =
            advance(packed, size, position.get()?, external_size(format, count, &datatype)?)?;
        // SAFETY: `advance` has checked the room, and the program answers for the rest.
        unsafe { external::pack(&datatype.layout, start, count, place.as_ptr()) };
        position.set(end)
    }

    fn Unpack_external(
        format: Pointer<c_char>,
        packed: Address,
        size: isize,
        position: Pointer<isize>,
        start: Address,
        count: c_int,
        datatype: Handle,
    ) -> Result {
        let Buffer { start, count, datatype } = Buffer::new(start, count, datatype)?;
        let (place, end) =
            advance(packed, size, position.get()?, external_size(format, count, &datatype)?)?;
        // SAFETY: `advance` has checked the length, and the program answers for the rest.
        unsafe { external::unpack(&datatype.layout, start, count, place.as_ptr()) };
        position.set(end)
    }
);
