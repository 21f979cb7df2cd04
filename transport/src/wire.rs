//! Little-endian encoding for the records that are not on the data path.

use bytes::{Buf, BufMut, TryGetError};

/// Bytes that are not the record they should be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self("a record is cut short")
    }
}

impl From<Malformed> for std::io::Error {
    fn from(why: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, why)
    }
}

/// A value with one encoding on every platform.
pub trait Wire: Sized {
    /// Appends the value to `out`.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value from the front of `input`.
    fn take(input: &mut &[u8]) -> Result<Self, Malformed>;

    /// The value's bytes.
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// The value that fills all of `input`.
    fn decode(mut input: &[u8]) -> Result<Self, Malformed> {
        let value = Self::take(&mut input)?;
        if input.is_empty() { Ok(value) } else { Err(Malformed("a record has bytes left over")) }
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_slice(&self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                let mut bytes = [0; size_of::<Self>()];
                input.try_copy_to_slice(&mut bytes)?;
                Ok(Self::from_le_bytes(bytes))
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        u8::from(*self).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        match u8::take(input)? {
            byte @ (0 | 1) => Ok(byte == 1),
            _ => Err(Malformed("a flag is neither true nor false")),
        }
    }
}

/// A rank, or a number of them.
impl Wire for usize {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u32).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        u32::take(input).map(|value| value as Self)
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        // Grows as items parse, so a false length allocates nothing.
        (0..u32::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        u8::from(self.is_some()).put(out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        match u8::take(input)? {
            0 => Ok(None),
            1 => T::take(input).map(Some),
            _ => Err(Malformed("an optional value is neither present nor absent")),
        }
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.put_slice(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        Self::from_utf8(Vec::take(input)?).map_err(|_| Malformed("text is not UTF-8"))
    }
}

impl Wire for std::net::SocketAddr {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        String::take(input)?.parse().map_err(|_| Malformed("an address does not parse"))
    }
}

impl Wire for std::time::Duration {
    fn put(&self, out: &mut Vec<u8>) {
        u64::try_from(self.as_micros()).unwrap_or(u64::MAX).put(out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
        u64::take(input).map(Self::from_micros)
    }
}

/// Implements [`Wire`] for a struct as its fields in order, or for an enum as a numbered variant
/// and then its fields.
#[macro_export]
macro_rules! wire {
    (struct $name:ident { $($field:tt),* $(,)? }) => {
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)*
            }

            fn take(input: &mut &[u8]) -> ::std::result::Result<Self, $crate::wire::Malformed> {
                Ok(Self { $($field: $crate::wire::Wire::take(input)?),* })
            }
        }
    };
    (enum $name:ident { $($code:literal => $variant:ident { $($field:ident),* }),* $(,)? }) => {
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {$(
                    Self::$variant { $($field),* } => {
                        out.push($code);
                        $($crate::wire::Wire::put($field, out);)*
                    }
                )*}
            }

            fn take(input: &mut &[u8]) -> ::std::result::Result<Self, $crate::wire::Malformed> {
                match <u8 as $crate::wire::Wire>::take(input)? {
                    $($code => Ok(Self::$variant { $($field: $crate::wire::Wire::take(input)?),* }),)*
                    _ => Err($crate::wire::Malformed(concat!("unknown kind of ", stringify!($name)))),
                }
            }
        }
    };
}

/// Checks that the bytes in `hex` are the value that prints as `debug`, in both directions.
#[cfg(any(test, feature = "test-support"))]
#[track_caller]
pub fn assert_golden<T: Wire + std::fmt::Debug>(hex: &str, debug: &str) {
    let bytes = from_hex(hex);
    let value = T::decode(&bytes).unwrap();
    assert_eq!((format!("{value:?}").as_str(), value.encode()), (debug, bytes));
}

/// The bytes that a test spells out. Spaces are skipped.
#[cfg(any(test, feature = "test-support"))]
pub fn from_hex(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}
