//! The keys and records of a rendezvous in a store.
//!
//! A *session* is one leader's attempt at a rendezvous, and has a random number. The key `door`
//! holds the [`LeaderLease`], which names the current session. Every other key includes the session's
//! number, so no rank reads what an earlier session left behind.
//!
//! | Key | Holds |
//! |---|---|
//! | `door` | the [`LeaderLease`] |
//! | `SESSION/count`, `SESSION/in/N` | the queue of registrations, which the leader reads |
//! | `SESSION/verdict`, `SESSION/part/N` | the [`Announcement`], or a cancellation. The first write wins |
//! | `SESSION/left`, `SESSION/empty` | how many ranks have read the announcement, and that all have |

use std::time::Duration;

use allfold_transport::security::{Secret, sign, verify};
use allfold_transport::wire::{Malformed, Wire};
use allfold_transport::{sys, wire};
use bytes::Bytes;

use super::deadline::Deadline;
use super::registration::Outcome;
use crate::store::Store;
use crate::{Error, Options, Result};

/// Half of the longest value that a store takes.
const PART: usize = 4 << 20;
/// An announcement of zero parts. It cancels the session, whose members then read the lease again.
const CANCELLED: [u8; 4] = [0; 4];

/// Names the current session. Its leader keeps raising `renewals`, to show that it is alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LeaderLease {
    pub session: u128,
    pub renewals: u64,
}

wire!(struct LeaderLease { session, renewals });

impl LeaderLease {
    pub fn new() -> Self {
        Self { session: sys::random(), renewals: 0 }
    }
}

/// What the leader publishes to end a session: the outcome, and the ranks that it applies to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Announcement {
    /// The nonces of those ranks. The first of them leaves last, and deletes the session's keys.
    pub members: Vec<u64>,
    pub outcome: Outcome,
}

wire!(struct Announcement { members, outcome });

/// A record and its signature, which is empty where there is no secret.
struct Signed {
    body: Vec<u8>,
    signature: Vec<u8>,
}

wire!(struct Signed { body, signature });

/// The keys of one job in a store.
pub(super) struct Keyspace<'a> {
    pub store: &'a dyn Store,
    prefix: String,
    secret: Option<&'a Secret>,
}

impl<'a> Keyspace<'a> {
    pub fn new(store: &'a dyn Store, purpose: &str, options: &'a Options) -> Self {
        let job = options.job_id.as_deref().unwrap_or_default();
        // Without the length, a job id that holds a slash could name another job's keys.
        let prefix = format!("allfold/{}-{job}/{purpose}", job.len());
        Self { store, prefix, secret: options.secret.as_ref() }
    }

    pub fn key(&self, session: u128, name: impl std::fmt::Display) -> String {
        format!("{}/{session:032x}/{name}", self.prefix)
    }

    fn lease_key(&self) -> String {
        format!("{}/door", self.prefix)
    }

    /// Whether `key` appears within `timeout`.
    pub fn appears(&self, key: &str, timeout: Duration) -> Result<bool> {
        match self.store.wait(&[key], timeout) {
            Ok(()) => Ok(true),
            Err(Error::StoreTimedOut { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Encodes and signs `record`. The signature is valid only under `key`.
    pub fn sign(&self, key: &str, record: &impl Wire) -> Vec<u8> {
        let body = record.encode();
        let signature = self.secret.map(|secret| sign(secret, &[key.as_bytes(), &body]).to_vec());
        Signed { body, signature: signature.unwrap_or_default() }.encode()
    }

    /// The record, and whether its signature is valid. Without a secret, every signature is valid.
    pub fn verify<T: Wire>(&self, key: &str, bytes: &[u8]) -> Result<(T, bool), Malformed> {
        let Signed { body, signature } = Signed::decode(bytes)?;
        let is_good = |secret| verify(secret, &[key.as_bytes(), &body], &signature);
        Ok((T::decode(&body)?, self.secret.is_none_or(is_good)))
    }

    /// The lease, if one appears within `timeout`.
    pub fn await_lease(&self, timeout: Duration) -> Result<Option<LeaderLease>> {
        if self.appears(&self.lease_key(), timeout)? { self.lease() } else { Ok(None) }
    }

    pub fn lease(&self) -> Result<Option<LeaderLease>> {
        self.store.get(&self.lease_key())?.map(|bytes| self.decode_lease(&bytes)).transpose()
    }

    /// Replaces the lease if it is still `old`, and returns the current lease. If the key has been
    /// removed, this returns `old`.
    pub fn swap_lease(&self, old: Option<LeaderLease>, new: LeaderLease) -> Result<LeaderLease> {
        let old = old.as_ref().map(Wire::encode).unwrap_or_default();
        self.decode_lease(&self.store.compare_set(&self.lease_key(), &old, &new.encode())?)
    }

    pub fn force_lease(&self, lease: LeaderLease) -> Result<()> {
        self.store.set(&self.lease_key(), &lease.encode())
    }

    pub fn remove_lease(&self) -> Result<()> {
        self.store.delete(&self.lease_key()).map(drop)
    }

    fn decode_lease(&self, bytes: &[u8]) -> Result<LeaderLease> {
        LeaderLease::decode(bytes).map_err(|why| damaged(&self.lease_key(), why))
    }

    /// Publishes `announcement`, unless the session has been cancelled. Returns whether it did.
    pub fn announce(&self, session: u128, announcement: &Announcement) -> Result<bool> {
        let key = self.key(session, "verdict");
        let bytes = self.sign(&key, announcement);
        let parts: Vec<_> = bytes.chunks(PART).collect();
        for (index, part) in parts.iter().enumerate().skip(1) {
            self.store.set(&self.key(session, format_args!("part/{index}")), part)?;
        }
        let head = [&(parts.len() as u32).encode(), parts[0]].concat();
        Ok(self.store.compare_set(&key, &[], &head)? == head)
    }

    /// The announcement's head (the number of parts, and the first part), if it appears in time.
    pub fn await_announcement(&self, session: u128, timeout: Duration) -> Result<Option<Bytes>> {
        let key = self.key(session, "verdict");
        if self.appears(&key, timeout)? { self.store.get(&key) } else { Ok(None) }
    }

    /// Cancels the session, unless it has an announcement already. Returns the stored head.
    pub fn cancel(&self, session: u128) -> Result<Bytes> {
        self.store.compare_set(&self.key(session, "verdict"), &[], &CANCELLED)
    }

    /// The announcement that starts with `head`, if it is for the holder of `nonce`.
    pub fn read_announcement(
        &self,
        session: u128,
        head: &[u8],
        nonce: u64,
    ) -> Result<Option<Announcement>> {
        if head == CANCELLED {
            return Ok(None);
        }
        let key = self.key(session, "verdict");
        let mut first = head;
        let parts = u32::take(&mut first).map_err(|why| damaged(&key, why))?;
        let mut bytes = first.to_vec();
        for index in 1..parts {
            // Parts are removed only after all members have read them, so this rank is not one.
            match self.store.get(&self.key(session, format_args!("part/{index}")))? {
                Some(part) => bytes.extend_from_slice(&part),
                None => return Ok(None),
            }
        }
        let (announcement, is_authentic): (Announcement, _) =
            self.verify(&key, &bytes).map_err(|why| damaged(&key, why))?;
        // A failure needs no signature, because that is how ranks learn that their secrets differ.
        // Anyone who can forge a failure could also delete the keys.
        if !is_authentic && matches!(announcement.outcome, Outcome::Table { .. }) {
            return Err(Error::rendezvous(
                "the table in the store is not signed with ALLFOLD_SECRET",
            ));
        }
        Ok(announcement.members.contains(&nonce).then_some(announcement))
    }

    /// Records that this member no longer needs the store. The first member instead waits for the
    /// others and deletes the session's keys. It stops waiting if none leaves for `idle_limit`.
    pub fn leave(
        &self,
        session: u128,
        members: &[u64],
        nonce: u64,
        idle_limit: Duration,
    ) -> Result<()> {
        let (left, empty) = (self.key(session, "left"), self.key(session, "empty"));
        let others = members.len() as i64 - 1;
        if members.first() != Some(&nonce) {
            let is_last = self.store.add(&left, 1)? == others;
            return if is_last { self.store.set(&empty, b"1") } else { Ok(()) };
        }
        let (mut gone, mut idle_deadline) = (0, Deadline::after(idle_limit));
        while others > 0 && !self.appears(&empty, idle_limit / 10)? {
            if std::mem::replace(&mut gone, self.store.add(&left, 0)?) != gone {
                idle_deadline = Deadline::after(idle_limit);
            } else if idle_deadline.has_passed() {
                tracing::warn!("{} ranks came to the rendezvous but never left", others - gone);
                // They may only be slow, so the announcement stays.
                return Ok(());
            }
        }
        self.clear(session)
    }

    /// Deletes a session's keys, except the registrations in its queue.
    pub fn clear(&self, session: u128) -> Result<()> {
        for name in ["verdict", "count", "left", "empty"] {
            self.store.delete(&self.key(session, name))?;
        }
        let mut index = 1;
        while self.store.delete(&self.key(session, format_args!("part/{index}")))? {
            index += 1;
        }
        Ok(())
    }
}

fn damaged(key: &str, why: Malformed) -> Error {
    Error::rendezvous(format!("the store's key {key:?} is damaged: {why}"))
}
