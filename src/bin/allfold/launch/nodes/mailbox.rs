//! How launchers' messages lie in the store, as JSON.
//!
//! | Key | Holds |
//! |---|---|
//! | `coordinator` | the id of node 0's launcher |
//! | `report/N` | the Nth report from any launcher, with that launcher's id |
//! | `reports` | at most the number of reports, so that a writer need not search from 0 |
//! | `ID/notice/N` | the Nth notice to a launcher |
//! | `ID/done` | nothing. It appears once that launcher has its last notice |
//! | `ID/dismissed` | nothing. It appears if that launcher is refused while a job goes on |
//!
//! Each launcher waits for its own `done` key all along. The store drops a wait when its connection
//! ends, so node 0 learns of a killed launcher or a vanished host, and does not take a stopped
//! launcher for a dead one, as it would with heartbeats.

use std::thread;
use std::time::Duration;

use allfold::store::{Store, TcpStore, TcpStoreOptions, TcpStoreServer};
use allfold::{Error, Options, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{LauncherId, Notice, Report};

/// How long a launcher has to connect again after its connection has been reset.
pub const RECONNECT_TIME: Duration = Duration::from_secs(2);
/// How long the store stays open for the other launchers to fetch their last notice.
pub const LINGER: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The number is the version of the messages.
fn key(name: impl std::fmt::Display) -> String {
    format!("allfold-run/1/{name}")
}

fn done_key(launcher: LauncherId) -> String {
    key(format_args!("{launcher}/done"))
}

fn dismissed_key(launcher: LauncherId) -> String {
    key(format_args!("{launcher}/dismissed"))
}

/// Whether `launcher` is connected to this server.
pub fn is_present(server: &TcpStoreServer, launcher: LauncherId) -> bool {
    server.__is_awaited(&done_key(launcher))
}

/// A client of one coordinator's store. Its calls survive resets, and fail once that store has gone.
pub struct Mailbox {
    store: TcpStore,
    address: (String, u16),
    options: TcpStoreOptions,
    pub coordinator: LauncherId,
}

impl Mailbox {
    /// Opens the store that this process has just started.
    pub fn create(host: &str, port: u16, options: &Options, own: LauncherId) -> Result<Self> {
        let options = TcpStoreOptions::from(options);
        let store = TcpStore::connect(host, port, &options)?;
        store.set(&key("coordinator"), &encode(&own))?;
        Ok(Self { store, address: (host.to_owned(), port), options, coordinator: own })
    }

    /// Opens `store`, once a coordinator has appeared in it.
    pub fn open(store: TcpStore, host: &str, port: u16, options: &Options) -> Result<Self> {
        let coordinator = receive(&store, &key("coordinator"), options.timeout)?;
        Ok(Self { store, address: (host.to_owned(), port), options: options.into(), coordinator })
    }

    /// After a reset, the report may arrive twice.
    pub fn send_report(&self, from: LauncherId, report: &Report) -> Result<()> {
        let bytes = encode(&(from, report));
        self.retry(|store| {
            let mut number = store.add(&key("reports"), 0)?;
            while store.compare_set(&key(format_args!("report/{number}")), b"", &bytes)? != bytes {
                number += 1;
            }
            store.add(&key("reports"), 1).map(drop)
        })
    }

    pub fn receive_report(&self, number: usize) -> Result<(LauncherId, Report)> {
        self.retry(|store| receive(store, &key(format_args!("report/{number}")), Duration::MAX))
    }

    pub fn send_notice(&self, to: LauncherId, number: usize, notice: &Notice) -> Result<()> {
        self.retry(|store| store.set(&key(format_args!("{to}/notice/{number}")), &encode(notice)))
    }

    pub fn receive_notice(
        &self,
        own: LauncherId,
        number: usize,
        limit: Duration,
    ) -> Result<Notice> {
        self.retry(|store| receive(store, &key(format_args!("{own}/notice/{number}")), limit))
    }

    /// Says that the last notice has come, and waits until the store closes or dismisses `own`.
    /// If a launcher exited sooner, its node's next job could reach this store, and be refused for
    /// having another secret.
    pub fn leave(&self, own: LauncherId) {
        if self.store.set(&done_key(own), b"").is_ok() {
            let _ = self.store.wait(&[&dismissed_key(own)], 2 * LINGER);
        }
    }

    pub fn dismiss(&self, launcher: LauncherId) -> Result<()> {
        self.retry(|store| store.set(&dismissed_key(launcher), b""))
    }

    pub fn await_done(&self, launchers: &[LauncherId], limit: Duration) -> Result<()> {
        let keys: Vec<_> = launchers.iter().copied().map(done_key).collect();
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        self.retry(|store| store.wait(&keys, limit))
    }

    fn retry<T>(&self, call: impl Fn(&TcpStore) -> Result<T>) -> Result<T> {
        loop {
            match call(&self.store) {
                Err(Error::Store { .. }) if self.is_still_there() => thread::sleep(RETRY_PAUSE),
                outcome => return outcome,
            }
        }
    }

    /// The next job may already have a store on the same port.
    fn is_still_there(&self) -> bool {
        let mut options = self.options.clone();
        options.timeout = RECONNECT_TIME;
        let store = TcpStore::connect(&self.address.0, self.address.1, &options);
        store.and_then(|store| receive(&store, &key("coordinator"), RECONNECT_TIME))
            == Ok(self.coordinator)
    }
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).expect("the messages are plain data")
}

fn receive<T: DeserializeOwned>(store: &TcpStore, key: &str, limit: Duration) -> Result<T> {
    store.wait(&[key], limit)?;
    serde_json::from_slice(&store.get(key)?.unwrap_or_default())
        .map_err(|error| Error::rendezvous(format!("the store's key {key} is garbled: {error}")))
}
