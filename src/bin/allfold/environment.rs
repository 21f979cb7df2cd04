//! Reads the variables that are not in `Options`, by the same rules as those that are.

use std::env;
use std::ffi::OsString;

/// A variable's value without the spaces around it, unless nothing is left.
pub fn variable(name: &str) -> Option<OsString> {
    let value = env::var_os(name)?;
    let value = value.to_str().map_or_else(|| value.clone(), |text| text.trim().into());
    (!value.is_empty()).then_some(value)
}

/// What `parse` makes of that value. The error names the variable.
pub fn parse_variable<T, E: ToString>(
    name: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let Some(value) = variable(name) else { return Ok(None) };
    let text = value.to_string_lossy();
    let invalid = |error: E| format!("{name}={text:?} is not valid: {}", error.to_string());
    parse(&text).map(Some).map_err(invalid)
}
