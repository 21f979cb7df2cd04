//! Ranks, times and other people's text, as they appear in a sentence. Shared with the `allfold`
//! program, and not part of the stable interface.

use std::fmt::{self, Write};
use std::time::Duration;

/// Reads as `rank 1` or `ranks 0-3, 7`. The numbers must be in order.
pub fn list(noun: &str, numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    format!("{noun}{} {}", if numbers.len() == 1 { "" } else { "s" }, runs.join(", "))
}

pub(super) fn with_verb(subject: String, count: usize, one: &str, many: &str) -> String {
    format!("{subject} {}", if count == 1 { one } else { many })
}

/// A measured time, to two or three digits.
pub struct Elapsed(pub Duration);

impl fmt::Display for Elapsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0.as_secs_f64() {
            0.0 => return f.pad("0s"),
            seconds @ ..0.001 => (seconds * 1e6, "us"),
            seconds @ ..1.0 => (seconds * 1e3, "ms"),
            seconds => (seconds, "s"),
        };
        f.pad(&format!("{value:.0$}{unit}", usize::from(value < 10.0)))
    }
}

/// Text from a peer or a file, which must not control the terminal or start a line.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| {
            // XML forbids the last two.
            if it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}') {
                write!(f, "{}", it.escape_default())
            } else {
                f.write_char(it)
            }
        })
    }
}
