//! allfold's own stores.

mod callbacks;

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use allfold::StoreUrl;
use allfold::store::{
    FileStore, MemoryStore, PrefixStore, TcpStore, TcpStoreOptions, TcpStoreServer,
};

use crate::arguments::{Out, borrow, text};
use crate::handle::{create, free};
use crate::options::Options;
use crate::status::{Failure, Result, Status, guard};

/// A small shared table, through which ranks find each other.
pub struct Store {
    pub(crate) table: Arc<dyn allfold::store::Store>,
    server: Option<Arc<TcpStoreServer>>,
}

impl Store {
    fn new(table: impl allfold::store::Store + 'static) -> Self {
        Self { table: Arc::new(table), server: None }
    }
}

unsafe fn tcp_options(options: *const Options) -> Result<TcpStoreOptions> {
    // SAFETY: the header's rules.
    Ok(TcpStoreOptions::from(&unsafe { Options::read(options) }?))
}

/// Opens "tcp://host:port" (allfold's or PyTorch's), "file:///path" or "redis://host:port". A TCP
/// store takes its timeout, secret and TLS files from `options`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_open(
    url: *const c_char,
    options: *const Options,
    out: *mut *mut Store,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || match text(url, "url")?.parse()? {
            StoreUrl::Tcp { host, port, .. } => {
                Ok(Store::new(TcpStore::connect(&host, port, &tcp_options(options)?)?))
            }
            StoreUrl::File(directory) => Ok(Store::new(FileStore::open(directory)?)),
            #[cfg(feature = "redis")]
            StoreUrl::Redis(url) => Ok(Store::new(allfold::store::RedisStore::connect(&url)?)),
            _ => Err(Failure::not_built_in("redis")),
        })
    })
}

/// Serves a TCP store until it is freed. `host` is this machine as the other ranks will name it. If
/// `port` is 0 it takes a free one. `bound_port`, which may be null, gets the port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_serve(
    host: *const c_char,
    port: c_int,
    options: *const Options,
    bound_port: *mut c_int,
    out: *mut *mut Store,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let (host, options) = (text(host, "host")?, tcp_options(options)?);
            let port = port.try_into().map_err(|_| format!("`port` is {port}, not 0 to 65535"))?;
            let bound_port = Out::optional(bound_port, "bound_port")?;
            let server = TcpStoreServer::bind(host, port, &options)?;
            let port = server.address().port();
            let client = TcpStore::connect(host, port, &options)?;
            bound_port.set(port.into());
            Ok(Store { server: Some(Arc::new(server)), ..Store::new(client) })
        })
    })
}

/// An empty store in this process, for ranks that are its threads.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_in_memory(out: *mut *mut Store) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(Store::new(MemoryStore::new()))) })
}

/// The part of `store` under `prefix`, so that several groups can meet in it at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_with_prefix(
    store: *const Store,
    prefix: *const c_char,
    out: *mut *mut Store,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let Store { table, server } = borrow(store, "store")?;
            let part = PrefixStore::new(text(prefix, "prefix")?, table.clone());
            Ok(Store { server: server.clone(), ..Store::new(part) })
        })
    })
}

/// Frees the handle. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_store_free(store: *mut Store) {
    // SAFETY: the header's rules.
    unsafe { free(store) }
}
