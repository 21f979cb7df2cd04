//! Small shared tables, through which ranks find each other.
//!
//! ```
//! use allfold::store::{Store, TcpStore, TcpStoreOptions, TcpStoreServer};
//!
//! let options = TcpStoreOptions::default();
//! let server = TcpStoreServer::bind("127.0.0.1", 0, &options)?;
//! let store = TcpStore::connect("127.0.0.1", server.address().port(), &options)?;
//! store.set("colour", b"green")?;
//! assert_eq!(store.get("colour")?.as_deref(), Some(&b"green"[..]));
//! # Ok::<(), allfold::Error>(())
//! ```

mod contract;
mod file;
mod limit;
mod memory;
mod poll;
mod prefix;
#[cfg(feature = "redis")]
mod redis;
mod rules;
mod sys;
mod table;
mod tcp;

pub use bytes::Bytes;
pub use contract::Store;
pub use file::FileStore;
pub(crate) use limit::TimeLimit;
pub use memory::MemoryStore;
pub use prefix::PrefixStore;
#[cfg(feature = "redis")]
pub use redis::RedisStore;
#[cfg(fuzzing)]
pub(crate) use tcp::fuzzing;
pub use tcp::{TcpStore, TcpStoreOptions, TcpStoreServer};
