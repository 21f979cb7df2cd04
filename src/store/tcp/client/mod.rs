//! The TCP store's client.

mod dial;
mod link;
mod pool;

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use allfold_transport::net::RuntimeThread;
use allfold_transport::sys;
use bytes::Bytes;

use super::TcpStoreOptions;
use super::connection::Setup;
use super::host::Host;
use super::protocol::{Dialect, KEY_PREFIX, MAX_KEYS, MAX_MESSAGE, Request, Shape};
use crate::store::rules::{MAX_KEY, OPERATION, check_limit, check_sizes, wait_result};
use crate::store::{Store, limit};
use crate::{Error, Result, interrupt};
use link::Route;
use pool::Pool;

/// A client of a [`TcpStoreServer`](super::TcpStoreServer), or of PyTorch's `TCPStore`. It sees
/// the same keys as PyTorch's clients do.
///
/// Any number of threads may call it at once. A server that exits, or whose host has been silent
/// for the `peer_timeout`, fails every call. In a forked child every call gives [`Error::Forked`].
pub struct TcpStore {
    runtime: RuntimeThread<Pool>,
    route: Route,
    /// A value that no key holds.
    absent: [u8; 16],
}

impl TcpStore {
    /// Connects to the store at `host`, a name or an address, and keeps trying while nothing
    /// listens there.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if `options.timeout` passes, if what listens is not a store, or if the two
    /// ends disagree on the secret or on TLS.
    pub fn connect(host: &str, port: u16, options: &TcpStoreOptions) -> Result<Self> {
        let host = Host::parse(host);
        let url = host.url(port);
        let setup = Arc::new(Setup::new(options).map_err(|error| Error::store(&url, error))?);
        let pool = Pool { url, setup, timeout: options.timeout, idle: Mutex::default() };
        let runtime = RuntimeThread::start("allfold-client", pool)
            .map_err(|error| Error::system("start the store's thread", &error))?;
        let route = run(&runtime, |pool| async move {
            let link = dial::dial(&host, port, &pool.setup, pool.timeout).await;
            let link = link.map_err(|reason| Error::store(&pool.url, reason))?;
            let route = link.route;
            pool.put(link);
            Ok(route)
        })?;
        Ok(Self { runtime, route, absent: sys::random().to_le_bytes() })
    }

    /// `key` as it is sent. It and the `values` are checked first, since a server can only hang up
    /// on what is too long.
    fn wire_key(&self, key: &str, values: &[&[u8]]) -> Result<Vec<u8>> {
        if self.route.dialect == Dialect::PyTorch {
            check_limit(
                "a key's length in PyTorch's store",
                key.len(),
                MAX_KEY - KEY_PREFIX.len(),
            )?;
        }
        check_sizes(&[key], values)?;
        Ok([KEY_PREFIX, key].concat().into_bytes())
    }

    fn call<T: Shape>(&self, request: Request) -> Result<T> {
        let (route, request) = (self.route, request.encode());
        run(&self.runtime, |pool| async move { pool.call(route, request).await })
    }
}

/// Runs `task` on the client's thread, so that a caller may block even inside a runtime of its own.
fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    runtime: &RuntimeThread<Pool>,
    task: impl FnOnce(Arc<Pool>) -> F,
) -> Result<T> {
    runtime.state().ok_or(Error::Forked { operation: OPERATION })?;
    let limit = limit::shorten(Duration::MAX);
    let in_time = |pool: Arc<Pool>| {
        let task = task(pool.clone());
        async move {
            let silent = |_| Err(Error::store(&pool.url, "no reply came within the call's limit"));
            tokio::time::timeout(limit, task).await.unwrap_or_else(silent)
        }
    };
    let slice = if interrupt::is_possible() { interrupt::SLICE } else { Duration::MAX };
    runtime
        .block_on_until(slice, interrupt::is_due, in_time)
        .unwrap_or(Err(Error::Cancelled { operation: OPERATION }))
}

impl Store for TcpStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        let key = &self.wire_key(key, &[value])?;
        let (route, request) = (self.route, Request::Set { key, value }.encode());
        run(&self.runtime, |pool| async move { pool.call_and_ping(route, request).await })
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        // The protocol's own get cannot tell a missing key from an empty one. A compare-set that
        // never matches can, and in one atomic step.
        let value = self.compare_set(key, &self.absent, &self.absent)?;
        Ok((value != self.absent[..]).then_some(value))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        check_limit("the number of keys in a wait", keys.len(), MAX_KEYS)?;
        let sent = keys.iter().map(|key| self.wire_key(key, &[])).collect::<Result<Vec<_>>>()?;
        let request = Request::Wait { keys: sent.iter().map(Vec::as_slice).collect() }.encode();
        check_limit("the size of a wait's keys", request.len(), MAX_MESSAGE)?;
        let route = self.route;
        let present =
            run(
                &self.runtime,
                |pool| async move { pool.wait(route, request, sent, timeout).await },
            )?;
        let missing = keys.iter().zip(present).filter(|(_, present)| !present);
        wait_result(missing.map(|(key, _)| *key), timeout)
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.call(Request::Add { key: &self.wire_key(key, &[])?, amount })
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        let key = &self.wire_key(key, &[expected, desired])?;
        self.call(Request::CompareSet { key, expected, desired })
    }

    fn delete(&self, key: &str) -> Result<bool> {
        Ok(self.call::<i64>(Request::Delete { key: &self.wire_key(key, &[])? })? != 0)
    }

    fn local_address(&self) -> Option<IpAddr> {
        Some(self.route.local.ip().to_canonical())
    }

    fn server_address(&self) -> Option<IpAddr> {
        Some(self.route.server.ip().to_canonical())
    }
}

impl fmt::Debug for TcpStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpStore").field("server", &self.route.server).finish_non_exhaustive()
    }
}
