//! The keys and records of a rendezvous in a store.
//!
//! A *session* is one leader's attempt at a rendezvous, and has a random number. The key `door`
//! holds the [`LeaderLease`], which names the current session. Every other key includes the session's
//! number, so no rank reads what an earlier session left behind.
//!
//! | Key | Holds |
//! |---|---|
//! | `door` | the [`LeaderLease`] |
//! | `hosted` | that rank 0 hosts the store for this rendezvous, until the outcome is known |
//! | `SESSION/count`, `SESSION/in/N` | the queue of registrations, which the leader reads |
//! | `SESSION/missing` | which ranks have not registered, in words for warnings and `allfold status` |
//! | `SESSION/verdict`, `SESSION/part/N` | the [`Announcement`], or a cancellation. The first write wins |
//! | `SESSION/left/N` | a bit for each rank that has read the announcement |
//! | `SESSION/left`, `SESSION/empty` | how many of those keys have all their bits, and that all have |

use std::time::Duration;

use allfold_transport::security::{Secret, sign, verify};
use allfold_transport::wire::{Malformed, Wire};
use allfold_transport::{log, sys, wire};
use bytes::Bytes;

use super::deadline::Deadline;
use super::registration::Outcome;
use crate::store::Store;
use crate::{Error, Options, Result};

/// Half of the longest value that a store takes.
const PART: usize = 4 << 20;
/// How many bits one counter holds.
const BITS: usize = 62;
/// How long the last to leave waits for the others before it first looks for dead ones.
const FIRST_PROBE_DELAY: Duration = Duration::from_millis(250);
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

impl Announcement {
    /// The place among the members of the one with this `nonce`. In a table it is the member's rank.
    pub fn place(&self, nonce: u64) -> Option<usize> {
        self.members.iter().position(|&member| member == nonce)
    }
}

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

    fn hosted_key(&self) -> String {
        format!("{}/hosted", self.prefix)
    }

    pub fn set_hosted(&self, is_hosted: bool) -> Result<()> {
        let key = self.hosted_key();
        if is_hosted { self.store.set(&key, b"1") } else { self.store.delete(&key).map(drop) }
    }

    /// Whether the store's host is in a rendezvous that has no outcome yet.
    pub fn is_hosted(&self, timeout: Duration) -> Result<bool> {
        self.appears(&self.hosted_key(), timeout)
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

    pub fn set_missing(&self, session: u128, text: &str) -> Result<()> {
        let key = self.key(session, "missing");
        self.store.set(&key, &self.sign(&key, &text.to_owned()))
    }

    /// What the leader has said of the missing ranks, if that is authentic.
    pub fn missing(&self, session: u128) -> Result<Option<String>> {
        let key = self.key(session, "missing");
        let record = self.store.get(&key)?.and_then(|bytes| self.verify(&key, &bytes).ok());
        Ok(record.and_then(|(text, is_authentic)| is_authentic.then_some(text)))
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

    /// Records that the member at `place`, which is not the first, no longer needs the store.
    pub fn leave(&self, session: u128, members: usize, place: usize) -> Result<()> {
        let (others, counter, bit) = (members - 1, (place - 1) / BITS, (place - 1) % BITS);
        let all_bits = (1 << BITS.min(others - counter * BITS)) - 1;
        if self.store.add(&self.key(session, format_args!("left/{counter}")), 1 << bit)? == all_bits
            && self.store.add(&self.key(session, "left"), 1)? == others.div_ceil(BITS) as i64
        {
            self.store.set(&self.key(session, "empty"), b"1")?;
        }
        Ok(())
    }

    /// The first member waits until the others have left or `has_exited`, and then deletes the
    /// session's keys. It stops waiting if none leaves for `idle_limit`.
    pub fn leave_last(
        &self,
        session: u128,
        members: usize,
        idle_limit: Duration,
        has_exited: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (mut staying, mut idle_deadline) = (members - 1, Deadline::after(idle_limit));
        let mut pause = FIRST_PROBE_DELAY.min(idle_limit / 10);
        while members > 1 && !self.appears(&self.key(session, "empty"), pause)? {
            let places = self.staying(session, members)?;
            if std::mem::replace(&mut staying, places.len()) != places.len() {
                idle_deadline = Deadline::after(idle_limit);
            } else if !places.is_empty() && places.into_iter().all(&has_exited) {
                break;
            } else if idle_deadline.has_passed() {
                log!(WARN, "{staying} ranks came to the rendezvous but never left");
                // They may only be slow, so the announcement stays.
                return Ok(());
            } else {
                pause = (idle_limit / 10).min(2 * pause);
            }
        }
        self.clear(session)
    }

    /// The places of the members that have yet to leave, other than the first.
    fn staying(&self, session: u128, members: usize) -> Result<Vec<usize>> {
        let counters = (0..(members - 1).div_ceil(BITS))
            .map(|counter| self.store.add(&self.key(session, format_args!("left/{counter}")), 0))
            .collect::<Result<Vec<_>>>()?;
        let has_left = |place: usize| counters[(place - 1) / BITS] >> ((place - 1) % BITS) & 1 == 1;
        Ok((1..members).filter(|&place| !has_left(place)).collect())
    }

    /// Deletes a session's keys, except the registrations in its queue.
    pub fn clear(&self, session: u128) -> Result<()> {
        for name in ["verdict", "missing", "count", "left", "empty"] {
            self.store.delete(&self.key(session, name))?;
        }
        for (name, mut index) in [("part", 1), ("left", 0)] {
            while self.store.delete(&self.key(session, format_args!("{name}/{index}")))? {
                index += 1;
            }
        }
        Ok(())
    }
}

fn damaged(key: &str, why: Malformed) -> Error {
    Error::rendezvous(format!("the store's key {key:?} is damaged: {why}"))
}
