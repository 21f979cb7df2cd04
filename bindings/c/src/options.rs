//! Settings, by the names of their variables. The library's own reader gives them meaning, so a
//! new setting needs nothing here.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::env;
use std::ffi::{OsString, c_char};

use crate::arguments::{borrow_mut, borrow_optional, optional_text, text};
use crate::handle::{create, free};
use crate::status::{Failure, Result, Status, guard};

/// Settings. Wherever a function takes them, null stands for the environment's.
pub struct Options {
    values: HashMap<String, String>,
    over_environment: bool,
}

impl Options {
    pub(crate) unsafe fn read(options: *const Self) -> Result<allfold::Options> {
        // SAFETY: the header's rules.
        let Some(options) = (unsafe { borrow_optional(options, "options") })? else {
            return Ok(allfold::Options::from_env()?);
        };
        Ok(allfold::Options::from_variables(|name| {
            let own = options.values.get(name).map(OsString::from);
            own.or_else(|| env::var_os(name).filter(|_| options.over_environment))
        })?)
    }
}

/// The variable that `key` stands for, among those that the library asks a launched rank for.
fn variable(key: &str) -> Result<String> {
    let asked = RefCell::new(BTreeSet::new());
    allfold::Options::from_variables(|name| {
        asked.borrow_mut().insert(name.to_owned());
        [("RANK", "0"), ("WORLD_SIZE", "1")].iter().find(|it| it.0 == name).map(|it| it.1)
    })?;
    let (mut known, name) = (asked.into_inner(), key.trim().to_ascii_uppercase().replace('-', "_"));
    known.remove("ALLFOLD_ERROR_FILE"); // only the launcher sets it
    [format!("ALLFOLD_{name}"), format!("WORLD_{name}"), name]
        .into_iter()
        .find(|name| known.contains(name))
        .ok_or_else(|| {
            Failure::new(
                Status::ALLFOLD_BAD_SETTING,
                &format!(
                    "{key:?} is no setting: expected one of {}",
                    Vec::from_iter(known).join(", ")
                ),
            )
        })
}

/// The default settings, whatever the environment says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_options_create(out: *mut *mut Options) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Options { values: HashMap::new(), over_environment: false }))
    })
}

/// Settings that are the environment's, as it is when they are used, except for those that you set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_options_from_env(out: *mut *mut Options) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Options { values: HashMap::new(), over_environment: true }))
    })
}

/// Sets what the environment variable `key` would: "ALLFOLD_TIMEOUT", or just "timeout", to "30s".
/// A null or empty `value` gives the default. An unknown key is an error here, and a bad value when
/// the options are used. No other thread may use `options` meanwhile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_options_set(
    options: *mut Options,
    key: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let (options, key) = (borrow_mut(options, "options")?, variable(text(key, "key")?)?);
        options.values.insert(key, optional_text(value, "value")?.unwrap_or_default().to_owned());
        Ok(())
    })
}

/// Frees the options. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_options_free(options: *mut Options) {
    // SAFETY: the header's rules.
    unsafe { free(options) }
}
