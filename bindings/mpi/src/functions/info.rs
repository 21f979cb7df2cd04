//! Lists of hints. The library keeps them for the program, and acts on none.

use std::sync::Mutex;

use super::prelude::*;
use crate::handle::object;

#[derive(Default)]
pub struct Info(Mutex<Vec<(Vec<u8>, Vec<u8>)>>);

static ENV: Info = Info(Mutex::new(Vec::new()));

object!(Info, "info object", INFO_NULL, ERR_INFO, |handle| (handle == INFO_ENV).then_some(&ENV));

impl Info {
    fn value(&self, key: Pointer<c_char>) -> Result<Option<Vec<u8>>> {
        let key = key.text()?;
        Ok(lock(&self.0).iter().find(|(other, _)| other == key).map(|(_, value)| value.clone()))
    }
}

export!(
    fn Info_create(info: Handles) -> Result {
        info.give(Info::default())
    }

    fn Info_dup(info: Ref<Info>, copy: Handles) -> Result {
        copy.give(Info(Mutex::new(lock(&info.0).clone())))
    }

    fn Info_free(info: Handles) -> Result {
        info.free::<Info>()
    }

    fn Info_set(info: Ref<Info>, key: Pointer<c_char>, value: Pointer<c_char>) -> Result {
        let (key, value) = (key.text()?, value.text()?);
        if !(1..MAX_INFO_KEY).contains(&key.len()) {
            fail!(
                ERR_INFO_KEY,
                "the key has {} bytes, and must have 1 to {}",
                key.len(),
                MAX_INFO_KEY - 1
            );
        } else if value.len() > MAX_INFO_VAL {
            fail!(
                ERR_INFO_VALUE,
                "the value has {} bytes, over the limit of {MAX_INFO_VAL}",
                value.len()
            );
        }
        let mut entries = lock(&info.0);
        match entries.iter_mut().find(|(other, _)| other == key) {
            Some(entry) => entry.1 = value.into(),
            None => entries.push((key.into(), value.into())),
        }
        Ok(())
    }

    fn Info_delete(info: Ref<Info>, key: Pointer<c_char>) -> Result {
        let (key, mut entries) = (key.text()?, lock(&info.0));
        let Some(index) = entries.iter().position(|(other, _)| other == key) else {
            fail!(ERR_INFO_NOKEY, "there is no key \"{}\"", key.escape_ascii());
        };
        entries.remove(index);
        Ok(())
    }

    fn Info_get(
        info: Ref<Info>,
        key: Pointer<c_char>,
        len: usize,
        text: Pointer<c_char>,
        found: Pointer<c_int>,
    ) -> Result {
        let Some(value) = info.value(key)? else { return found.set_flag(false) };
        text.set_text(&value, len + 1)?;
        found.set_flag(true)
    }

    /// `room` counts the final zero, and becomes what the whole value needs.
    fn Info_get_string(
        info: Ref<Info>,
        key: Pointer<c_char>,
        room: Pointer<c_int>,
        text: Pointer<c_char>,
        found: Pointer<c_int>,
    ) -> Result {
        let Some(value) = info.value(key)? else { return found.set_flag(false) };
        if let capacity @ 1.. = check_count(room.get()?)? {
            text.set_text(&value, capacity)?;
        }
        room.set_number(value.len() + 1)?;
        found.set_flag(true)
    }

    fn Info_get_valuelen(
        info: Ref<Info>,
        key: Pointer<c_char>,
        len: Pointer<c_int>,
        found: Pointer<c_int>,
    ) -> Result {
        let Some(value) = info.value(key)? else { return found.set_flag(false) };
        len.set_number(value.len())?;
        found.set_flag(true)
    }

    fn Info_get_nkeys(info: Ref<Info>, count: Pointer<c_int>) -> Result {
        count.set_number(lock(&info.0).len())
    }

    fn Info_get_nthkey(info: Ref<Info>, index: usize, text: Pointer<c_char>) -> Result {
        let entries = lock(&info.0);
        let Some((key, _)) = entries.get(index) else {
            fail!(ERR_ARG, "there is no key {index} among {}", entries.len())
        };
        text.set_text(key, MAX_INFO_KEY).map(drop)
    }

    fn Comm_set_info(_comm: Ref<Comm>, _info: Handle) -> Result {
        Ok(())
    }

    /// It lists the hints that are in use.
    fn Comm_get_info(_comm: Ref<Comm>, info: Handles) -> Result {
        Info_create(info)
    }
);
