//! The keys and records of a rendezvous in a store.
//!
//! One key, the *door*, names the current *session* by a random number, and every other key lies
//! under that number. So nothing that an earlier session left behind is read as part of this one.
//!
//! | Key | Holds |
//! |---|---|
//! | `door` | the session, and a count that its leader raises to show that it is alive |
//! | `SESSION/count`, `SESSION/in/N` | the leader's inbox |
//! | `SESSION/verdict`, `SESSION/part/N` | the verdict. The first to write it decides |
//! | `SESSION/left`, `SESSION/empty` | how many have read the verdict, and that all have |

use std::time::Duration;

use allfold_transport::security::{Secret, sign, verify};
use allfold_transport::wire::{Malformed, Wire};
use allfold_transport::{sys, wire};
use bytes::Bytes;

use super::claim::Outcome;
use super::clock::Deadline;
use crate::store::Store;
use crate::{Error, Options, Result};

/// Half of the longest value that a store takes.
const PART: usize = 4 << 20;
/// A verdict in no parts: the session was given up, and its members should try the door again.
const VOID: [u8; 4] = [0; 4];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Door {
    pub session: u128,
    pub beat: u64,
}

wire!(struct Door { session, beat });

impl Door {
    pub fn new() -> Self {
        Self { session: sys::random(), beat: 0 }
    }
}

/// An outcome, and whom it is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Decision {
    /// The nonces of those who will read it. The first is the last to leave, and clears up.
    pub members: Vec<u64>,
    pub outcome: Outcome,
}

wire!(struct Decision { members, outcome });

/// A record and its signature, which is empty where there is no secret.
struct Sealed {
    body: Vec<u8>,
    signature: Vec<u8>,
}

wire!(struct Sealed { body, signature });

/// One job's corner of a store.
pub(super) struct Board<'a> {
    pub store: &'a dyn Store,
    prefix: String,
    secret: Option<&'a Secret>,
}

impl<'a> Board<'a> {
    pub fn new(store: &'a dyn Store, purpose: &str, options: &'a Options) -> Self {
        let job = options.job_id.as_deref().unwrap_or_default();
        // The length keeps a slash in one job's id from reaching into another's keys.
        let prefix = format!("allfold/{}-{job}/{purpose}", job.len());
        Self { store, prefix, secret: options.secret.as_ref() }
    }

    pub fn key(&self, session: u128, name: impl std::fmt::Display) -> String {
        format!("{}/{session:032x}/{name}", self.prefix)
    }

    fn door_key(&self) -> String {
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

    /// Signs `record` for use under `key` alone.
    pub fn seal(&self, key: &str, record: &impl Wire) -> Vec<u8> {
        let body = record.encode();
        let signature = self.secret.map(|secret| sign(secret, &[key.as_bytes(), &body]).to_vec());
        Sealed { body, signature: signature.unwrap_or_default() }.encode()
    }

    /// The record, and whether its signature is good. Without a secret, any is.
    pub fn unseal<T: Wire>(&self, key: &str, bytes: &[u8]) -> Result<(T, bool), Malformed> {
        let Sealed { body, signature } = Sealed::decode(bytes)?;
        let is_good = |secret| verify(secret, &[key.as_bytes(), &body], &signature);
        Ok((T::decode(&body)?, self.secret.is_none_or(is_good)))
    }

    /// The door, once there is one.
    pub fn await_door(&self, timeout: Duration) -> Result<Option<Door>> {
        if self.appears(&self.door_key(), timeout)? { self.door() } else { Ok(None) }
    }

    pub fn door(&self) -> Result<Option<Door>> {
        self.store.get(&self.door_key())?.map(|bytes| self.read_door(&bytes)).transpose()
    }

    /// Replaces the door if it is still `old`, and returns what it is now. That is `old` if it has
    /// been removed.
    pub fn swap_door(&self, old: Option<Door>, new: Door) -> Result<Door> {
        let old = old.as_ref().map(Wire::encode).unwrap_or_default();
        self.read_door(&self.store.compare_set(&self.door_key(), &old, &new.encode())?)
    }

    pub fn force_door(&self, door: Door) -> Result<()> {
        self.store.set(&self.door_key(), &door.encode())
    }

    pub fn remove_door(&self) -> Result<()> {
        self.store.delete(&self.door_key()).map(drop)
    }

    fn read_door(&self, bytes: &[u8]) -> Result<Door> {
        Door::decode(bytes).map_err(|why| damaged(&self.door_key(), why))
    }

    /// Publishes `verdict`, unless the session has been given up. Says whether it did.
    pub fn announce(&self, session: u128, verdict: &Decision) -> Result<bool> {
        let key = self.key(session, "verdict");
        let bytes = self.seal(&key, verdict);
        let parts: Vec<_> = bytes.chunks(PART).collect();
        for (index, part) in parts.iter().enumerate().skip(1) {
            self.store.set(&self.key(session, format_args!("part/{index}")), part)?;
        }
        let head = [&(parts.len() as u32).encode(), parts[0]].concat();
        Ok(self.store.compare_set(&key, &[], &head)? == head)
    }

    /// The head of the session's verdict, if that appears within `timeout`.
    pub fn await_verdict(&self, session: u128, timeout: Duration) -> Result<Option<Bytes>> {
        let key = self.key(session, "verdict");
        if self.appears(&key, timeout)? { self.store.get(&key) } else { Ok(None) }
    }

    /// Gives the session up, unless it has a verdict already. Returns the head that stands.
    pub fn void(&self, session: u128) -> Result<Bytes> {
        self.store.compare_set(&self.key(session, "verdict"), &[], &VOID)
    }

    /// The verdict that starts with `head`, if it is for the holder of `nonce`.
    pub fn read_verdict(&self, session: u128, head: &[u8], nonce: u64) -> Result<Option<Decision>> {
        if head == VOID {
            return Ok(None);
        }
        let key = self.key(session, "verdict");
        let mut first = head;
        let parts = u32::take(&mut first).map_err(|why| damaged(&key, why))?;
        let mut bytes = first.to_vec();
        for index in 1..parts {
            // Parts are removed only once all whom they are for have read them.
            match self.store.get(&self.key(session, format_args!("part/{index}")))? {
                Some(part) => bytes.extend_from_slice(&part),
                None => return Ok(None),
            }
        }
        let (verdict, is_authentic): (Decision, _) =
            self.unseal(&key, &bytes).map_err(|why| damaged(&key, why))?;
        // A failure is believed unsigned: it is how ranks learn that their secrets differ, and
        // whoever can forge one can as well delete the keys.
        if !is_authentic && matches!(verdict.outcome, Outcome::Table { .. }) {
            return Err(Error::rendezvous(
                "the table in the store is not signed with ALLFOLD_SECRET",
            ));
        }
        Ok(verdict.members.contains(&nonce).then_some(verdict))
    }

    /// Tells the session's first member that this one is done with the store. The first member
    /// instead waits for the others, so long as one leaves in every `patience`, and clears up.
    pub fn leave(
        &self,
        session: u128,
        members: &[u64],
        nonce: u64,
        patience: Duration,
    ) -> Result<()> {
        let (left, empty) = (self.key(session, "left"), self.key(session, "empty"));
        let others = members.len() as i64 - 1;
        if members.first() != Some(&nonce) {
            let is_last = self.store.add(&left, 1)? == others;
            return if is_last { self.store.set(&empty, b"1") } else { Ok(()) };
        }
        let (mut gone, mut lull) = (0, Deadline::after(patience));
        while others > 0 && !self.appears(&empty, patience / 10)? {
            if std::mem::replace(&mut gone, self.store.add(&left, 0)?) != gone {
                lull = Deadline::after(patience);
            } else if lull.has_passed() {
                tracing::warn!("{} ranks came to the rendezvous but never left", others - gone);
                // They may only be slow, so the verdict stays.
                return Ok(());
            }
        }
        self.clear(session)
    }

    /// Removes all of a session but its inbox's letters.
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
