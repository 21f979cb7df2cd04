//! Settings, and the one place that reads the environment.

#[cfg(fuzzing)]
pub mod fuzzing;
mod hostlist;
mod launcher;
mod log;
mod names;
mod settings;
mod slurm;
mod store_url;
#[cfg(test)]
pub(crate) mod tests;
pub mod text;
mod validate;
mod variables;

pub use allfold_transport::link::ZeroCopy;
pub use allfold_transport::security::{Secret, Tls};
pub(crate) use launcher::{Meeting, Placement};
pub use log::LogLevel;
pub use settings::{Options, Transport};
pub use store_url::StoreUrl;
pub(crate) use validate::MAX_RANKS;
