//! Small shared tables, through which ranks find each other.

mod contract;
mod file;
mod memory;
mod poll;
mod prefix;
mod rules;
mod table;

pub use bytes::Bytes;
pub use contract::Store;
pub use file::FileStore;
pub use memory::MemoryStore;
pub use prefix::PrefixStore;
