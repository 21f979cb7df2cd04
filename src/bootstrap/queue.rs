//! A queue in a store, which carries registrations from all ranks to a session's leader.

use std::time::Duration;

use allfold_transport::log;
use allfold_transport::wire;

use super::keyspace::Keyspace;
use super::registration::Registration;
use crate::Result;
use crate::options::MAX_RANKS;

/// A registration, and what the leader must know of its sender.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct QueuedRegistration {
    pub registration: Registration,
    /// The member with the highest value leaves last. The rank that hosts the store has it.
    pub exit_order: u8,
    /// The sender's time limit, and how much of it is left.
    pub limit: Duration,
    pub left: Duration,
}

wire!(struct QueuedRegistration { registration, exit_order, limit, left });

/// Adds `queued` to a session's queue, and returns its key.
pub(super) fn push(
    keyspace: &Keyspace,
    session: u128,
    queued: &QueuedRegistration,
) -> Result<String> {
    let index = keyspace.store.add(&keyspace.key(session, "count"), 1)?;
    let key = item_key(keyspace, session, index);
    keyspace.store.set(&key, &keyspace.sign(&key, queued))?;
    Ok(key)
}

/// Deletes all keys of an abandoned session, those of its queue included.
pub(super) fn remove_session(keyspace: &Keyspace, session: u128) -> Result<()> {
    for index in 1..=pushed_count(keyspace, session)? {
        keyspace.store.delete(&item_key(keyspace, session, index))?;
    }
    keyspace.clear(session)
}

/// The leader's end of the queue.
pub(super) struct QueueReader<'a> {
    keyspace: &'a Keyspace<'a>,
    session: u128,
    next: i64,
    /// Indices that a rank has reserved but not yet written. That rank may have died.
    skipped: Vec<i64>,
}

impl<'a> QueueReader<'a> {
    pub fn new(keyspace: &'a Keyspace<'a>, session: u128) -> Self {
        Self { keyspace, session, next: 1, skipped: Vec::new() }
    }

    /// Removes and returns what arrives within about `timeout`, each with whether it is authentic.
    pub fn take(&mut self, timeout: Duration) -> Result<Vec<(QueuedRegistration, bool)>> {
        let key = item_key(self.keyspace, self.session, self.next);
        let mut due = Vec::new();
        if self.keyspace.appears(&key, timeout)? {
            due.push(self.next);
            self.next += 1;
        } else {
            let end = self.next.max(pushed_count(self.keyspace, self.session)? + 1);
            due.append(&mut self.skipped);
            due.extend(self.next..end);
            self.next = end;
        }

        let mut arrivals = Vec::new();
        for index in due {
            let key = item_key(self.keyspace, self.session, index);
            let Some(bytes) = self.keyspace.store.get(&key)? else {
                self.skipped.push(index);
                continue;
            };
            self.keyspace.store.delete(&key)?;
            match self.keyspace.verify(&key, &bytes) {
                Ok(queued) => arrivals.push(queued),
                Err(why) => log!(WARN, "ignoring the store's key {key:?}: {why}"),
            }
        }
        Ok(arrivals)
    }
}

/// How many indices have been reserved. The cap bounds the work that a damaged counter causes.
fn pushed_count(keyspace: &Keyspace, session: u128) -> Result<i64> {
    Ok(keyspace.store.add(&keyspace.key(session, "count"), 0)?.min(2 * MAX_RANKS as i64))
}

fn item_key(keyspace: &Keyspace, session: u128, index: i64) -> String {
    keyspace.key(session, format_args!("in/{index}"))
}
