//! Reads variables as people type them.

use std::ffi::OsString;

use super::Secret;
use super::text::Expected;
use crate::{Error, Result};

/// An environment, real or not.
pub(super) struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.text(name) != Ok(None)
    }

    /// The value without the spaces around it, unless nothing is left.
    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let value = self.0(name).unwrap_or_default();
        let text = value.to_str().ok_or_else(|| invalid(name, value.display(), "UTF-8 text"))?;
        Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// The value of the first of `names` that is set.
    pub fn first(&self, names: &[&str]) -> Result<Option<String>> {
        names.iter().find_map(|name| self.text(name).transpose()).transpose()
    }

    /// A value that must be set because the variable `other` is.
    pub fn needed_by(&self, name: &str, other: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| missing(name, other))
    }

    pub fn parse<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, Expected>,
    ) -> Result<Option<T>> {
        let parse = |text: String| parse(&text).map_err(|expected| invalid(name, text, expected));
        self.text(name)?.map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Result<Option<usize>> {
        self.parse(name, |text| text.parse().map_err(|_| "a whole number that is not negative"))
    }

    /// Any bytes will do, so no error can show them.
    pub fn secret(&self, name: &str) -> Option<Secret> {
        let value = self.0(name)?;
        Some(value.as_encoded_bytes().trim_ascii()).filter(|it| !it.is_empty()).map(Secret::new)
    }
}

pub(super) fn invalid(name: &str, value: impl ToString, expected: impl Into<String>) -> Error {
    Error::Setting { name: name.to_owned(), value: value.to_string(), expected: expected.into() }
}

pub(super) fn missing(name: &str, other: &str) -> Error {
    Error::MissingSetting { name: name.to_owned(), reason: format!("{other} is set, and needs it") }
}
