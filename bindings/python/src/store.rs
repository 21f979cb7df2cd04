//! The store in which a group grows.

use std::time::Duration;

use allfold::store::{Bytes, FileStore, Store, TcpStore};
use allfold::{Error, Options, Result, StoreUrl};

pub fn open(options: &Options) -> Result<Box<dyn Store>> {
    let missing = "a group grows through a store: give `store`, or set ALLFOLD_STORE";
    let url = options.store.as_ref().ok_or_else(|| Error::rendezvous(missing))?;
    Ok(match url {
        StoreUrl::Tcp { host, port, .. } => {
            Box::new(TcpStore::connect(host, *port, &options.into())?)
        }
        StoreUrl::File(directory) => Box::new(FileStore::open(directory)?),
        #[cfg(feature = "redis")]
        StoreUrl::Redis(url) => Box::new(allfold::store::RedisStore::connect(url)?),
        _ => return Err(Error::store(url, "it needs the feature `redis`")),
    })
}

/// Stands for a store that could not be opened, so that `grow` tells every rank why.
pub struct Unopened(pub Error);

impl Store for Unopened {
    fn set(&self, _: &str, _: &[u8]) -> Result<()> {
        Err(self.0.clone())
    }

    fn get(&self, _: &str) -> Result<Option<Bytes>> {
        Err(self.0.clone())
    }

    fn wait(&self, _: &[&str], _: Duration) -> Result<()> {
        Err(self.0.clone())
    }

    fn add(&self, _: &str, _: i64) -> Result<i64> {
        Err(self.0.clone())
    }

    fn compare_set(&self, _: &str, _: &[u8], _: &[u8]) -> Result<Bytes> {
        Err(self.0.clone())
    }

    fn delete(&self, _: &str) -> Result<bool> {
        Err(self.0.clone())
    }
}
