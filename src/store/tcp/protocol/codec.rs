//! The integers, strings and lists that messages are made of.

use super::{MAX_KEYS, MAX_MESSAGE, MAX_WIRE_KEY};
use crate::store::rules::MAX_VALUE;

/// Why some bytes do not start with a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unparsed {
    /// The message has at least this many bytes in all, and no more than [`MAX_MESSAGE`].
    Incomplete(usize),
    Invalid(&'static str),
}

/// A message and how many bytes it took.
pub type Parsed<T> = Result<(T, usize), Unparsed>;

pub struct Reader<'a> {
    input: &'a [u8],
    position: usize,
}

impl<'a> Reader<'a> {
    pub fn parse<T>(
        input: &'a [u8],
        message: impl FnOnce(&mut Self) -> Result<T, Unparsed>,
    ) -> Parsed<T> {
        let mut reader = Self { input, position: 0 };
        Ok((message(&mut reader)?, reader.position))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], Unparsed> {
        let end = self.position + length;
        if end > MAX_MESSAGE {
            return Err(Unparsed::Invalid("a message is too long"));
        }
        let bytes = self.input.get(self.position..end).ok_or(Unparsed::Incomplete(end))?;
        self.position = end;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Unparsed> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    pub fn u8(&mut self) -> Result<u8, Unparsed> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Unparsed> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Unparsed> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Unparsed> {
        self.array().map(i64::from_le_bytes)
    }

    fn length(&mut self, limit: usize, complaint: &'static str) -> Result<usize, Unparsed> {
        let length = usize::try_from(self.u64()?).ok();
        length.filter(|&length| length <= limit).ok_or(Unparsed::Invalid(complaint))
    }

    pub fn key(&mut self) -> Result<&'a [u8], Unparsed> {
        let length = self.length(MAX_WIRE_KEY, "a key is too long")?;
        self.take(length)
    }

    pub fn value(&mut self) -> Result<&'a [u8], Unparsed> {
        let length = self.length(MAX_VALUE, "a value is too long")?;
        self.take(length)
    }

    pub fn text(&mut self) -> Result<String, Unparsed> {
        String::from_utf8(self.key()?.to_vec()).map_err(|_| Unparsed::Invalid("text is not UTF-8"))
    }

    pub fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, Unparsed>,
    ) -> Result<Vec<T>, Unparsed> {
        let count = self.length(MAX_KEYS, "a request has too many keys")?;
        (0..count).map(|_| item(self)).collect()
    }
}

pub(super) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    pub fn raw(self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub fn length(self, length: usize) -> Self {
        self.raw((length as u64).to_le_bytes())
    }

    pub fn string(self, bytes: &[u8]) -> Self {
        self.length(bytes.len()).raw(bytes)
    }

    pub fn strings(self, strings: &[&[u8]]) -> Self {
        strings.iter().fold(self.length(strings.len()), |writer, string| writer.string(string))
    }
}
