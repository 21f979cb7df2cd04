//! The log. An event goes to the program's `tracing` subscriber or, if it has none, to a fallback.
//!
//! The fallback is a plain function and not a subscriber. A process can install only one global
//! subscriber, and that one is the program's to choose, at any time.

use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
pub use tracing::{Level, event};

/// Takes an event's level, the module that logged it, and its text.
pub type Fallback = fn(Level, &str, &str);

static FALLBACK: OnceLock<(Level, Fallback)> = OnceLock::new();
static DEFAULT: OnceLock<(Level, Fallback)> = OnceLock::new();

/// Sets the fallback for events of `level` and above. Only a process's first call counts.
pub fn set_fallback(level: Level, fallback: Fallback) {
    FALLBACK.get_or_init(|| (level, fallback));
}

/// Sets the fallback that serves until [`set_fallback`] is called. Only a process's first call counts.
pub fn set_default(level: Level, fallback: Fallback) {
    DEFAULT.get_or_init(|| (level, fallback));
}

#[inline]
fn chosen() -> Option<&'static (Level, Fallback)> {
    FALLBACK.get().or_else(|| DEFAULT.get())
}

/// The fallback, if an event of `level` on this thread belongs there.
pub fn fallback(level: Level) -> Option<Fallback> {
    let &(least, fallback) = chosen()?;
    (level <= least && tracing::dispatcher::get_default(|it| it.is::<NoSubscriber>()))
        .then_some(fallback)
}

/// Whether anything may want events of `level`. It runs none of the program's code.
#[inline]
pub fn is_enabled(level: Level) -> bool {
    level <= LevelFilter::current() || chosen().is_some_and(|(least, _)| level <= *least)
}

/// Logs an event. After the level come any fields, written as for `tracing`, and then the message.
#[macro_export]
macro_rules! log {
    ($level:ident, $($event:tt)*) => {{
        $crate::log::event!($crate::log::Level::$level, $($event)*);
        if let Some(fallback) = $crate::log::fallback($crate::log::Level::$level) {
            fallback($crate::log::Level::$level, module_path!(), &$crate::log_text!([] $($event)*));
        }
    }};
}

/// An event's message, and then ` name=value` for each field. The brackets collect the fields.
#[doc(hidden)]
#[macro_export]
macro_rules! log_text {
    // After a message that blames a rank, `rank=0` would seem to blame another.
    ([] rank = $own:expr, $message:literal) => {
        format!("{} (logged by rank {})", format_args!($message), $own)
    };
    ([$($done:tt)*] $name:ident = %$value:expr, $($rest:tt)*) => {
        $crate::log_text!([$($done)* ($name, "{}", $value)] $($rest)*)
    };
    ([$($done:tt)*] $name:ident = $(?)?$value:expr, $($rest:tt)*) => {
        $crate::log_text!([$($done)* ($name, "{:?}", $value)] $($rest)*)
    };
    ([$($done:tt)*] %$name:ident, $($rest:tt)*) => {
        $crate::log_text!([$($done)* ($name, "{}", $name)] $($rest)*)
    };
    ([$($done:tt)*] $(?)?$name:ident, $($rest:tt)*) => {
        $crate::log_text!([$($done)* ($name, "{:?}", $name)] $($rest)*)
    };
    ([$(($name:ident, $style:literal, $value:expr))*] $($message:tt)*) => {
        format!(
            concat!("{}" $(, " ", stringify!($name), "=", $style)*),
            format_args!($($message)*) $(, $value)*
        )
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn fields_follow_the_message_in_order() {
        let (rank, host, kind) = (2, "node7", Some(1));
        assert_eq!(
            log_text!([] rank, %host, ?kind, a = host, b = %host, c = ?kind, "lost {rank}"),
            r#"lost 2 rank=2 host=node7 kind=Some(1) a="node7" b=node7 c=Some(1)"#
        );
        assert_eq!(log_text!([] rank = 0, "lost {rank}"), "lost 2 (logged by rank 0)");
    }
}
