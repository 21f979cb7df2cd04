//! The choice of how a reduction of floats rounds.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::dtype::parse_name;

/// How the all-reduces, reduces and reduce-scatters of floats round. Scans always round as
/// [`Fast`](Self::Fast) does. With any choice, all ranks of a call get the same bits.
///
/// It parses from its name in any case: `fast`, `reproducible`, `bf16-wire`, `int8-wire`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Every step rounds to the dtype, in whichever order is quickest for the call's size.
    #[default]
    Fast,
    /// Each element is folded in rank order, in `f32` for floats of 8 and 16 bits and in `f64` for
    /// the rest, and then rounded once. The bits depend on nothing but the ranks' values. It needs a
    /// connection to every peer.
    Reproducible,
    /// Sums and averages of `f32` cross TCP links as `bf16`, which halves their bytes, and are added
    /// in `f32`. All else is as with [`Fast`](Self::Fast).
    Bf16Wire,
    /// Sums and averages of `f32` and `bf16` cross TCP links as blocks of 64 8-bit integers with one
    /// scale, and are added in `f32`. A value is quantised at most twice. It needs a connection to
    /// every other host. All else is as with [`Fast`](Self::Fast).
    Int8Wire,
}

impl Precision {
    /// Every choice.
    pub const ALL: &[Self] = &[Self::Fast, Self::Reproducible, Self::Bf16Wire, Self::Int8Wire];

    /// The name, as in `bf16-wire`.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    const fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Fast => &["fast"],
            Self::Reproducible => &["reproducible"],
            Self::Bf16Wire => &["bf16-wire", "bf16wire", "bfloat16wire"],
            Self::Int8Wire => &["int8-wire", "int8wire", "i8wire"],
        }
    }

    /// Codes travel between ranks, so a new variant goes last.
    #[inline]
    pub(crate) const fn code(self) -> u8 {
        self as u8
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        parse_name("precision", text, Self::ALL, Self::spellings)
    }
}
