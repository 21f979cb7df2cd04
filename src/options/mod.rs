//! Settings, and the one place that reads the environment.

mod hostlist;
mod launcher;
#[cfg(fuzzing)]
pub mod options_fuzzing;
mod settings;
mod store_url;
#[cfg(test)]
pub(crate) mod tests;
#[doc(hidden)]
pub mod text;
mod validate;
mod variables;

pub use allfold_transport::security::{Secret, Tls};
pub(crate) use launcher::Meeting;
pub use settings::{Options, Transport};
pub use store_url::StoreUrl;
pub(crate) use validate::MAX_RANKS;
