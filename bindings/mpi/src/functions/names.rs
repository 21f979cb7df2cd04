//! The names of communicators and datatypes.

use std::sync::Mutex;

use super::prelude::*;

fn set_name(name: &Mutex<Vec<u8>>, text: Pointer<c_char>) -> Result {
    *lock(name) = text.text()?.trim_ascii_end().into();
    Ok(())
}

fn report_name(name: &[u8], text: Pointer<c_char>, len: Pointer<c_int>) -> Result {
    len.set_number(text.set_text(name, MAX_OBJECT_NAME)?)
}

export!(
    fn Comm_set_name(comm: Ref<Comm>, text: Pointer<c_char>) -> Result {
        set_name(&comm.name, text)
    }

    fn Comm_get_name(comm: Ref<Comm>, text: Pointer<c_char>, len: Pointer<c_int>) -> Result {
        report_name(&lock(&comm.name), text, len)
    }

    fn Type_set_name(datatype: Ref<Datatype>, text: Pointer<c_char>) -> Result {
        set_name(&datatype.name, text)
    }

    fn Type_get_name(
        datatype: Ref<Datatype>,
        text: Pointer<c_char>,
        len: Pointer<c_int>,
    ) -> Result {
        report_name(&lock(&datatype.name), text, len)
    }
);
