//! Newcomers join a group that is already running.
//!
//! The group's rank 0 leads a session, as in a rendezvous, but only while it is in `grow`. A newcomer
//! registers only once the lease appears, so one that died while it waited is never admitted.

use std::time::Duration;

use allfold_transport::EndpointInfo;
use allfold_transport::log;
use allfold_transport::wire::Wire;

use super::address_table::AddressTable;
use super::deadline::Deadline;
use super::entry::{Entry, Listener, Notes, Position};
use super::keyspace::{Announcement, Keyspace, LeaderLease};
use super::queue::{self, QueueReader, QueuedRegistration};
use super::registration::{Outcome, Registration, settings};
use super::rendezvous::FAILURE_LINGER;
use super::validator::{difference, process};
use crate::store::Store;
use crate::{Error, Options, Result};

const PURPOSE: &str = "grow";
/// How often a wait checks the store again, in case the rank that would end it has crashed.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Newcomers that wait to be [`welcome`]d.
#[derive(Debug)]
pub(crate) struct Applicants {
    pub endpoints: Vec<EndpointInfo>,
    session: u128,
    /// The leader's nonce, and then the newcomers'.
    members: Vec<u64>,
}

/// Waits until a group admits this process.
pub(crate) fn apply(
    listener: &dyn Listener,
    store: &dyn Store,
    options: &Options,
) -> Result<AddressTable> {
    options.validate()?;
    let mut notes = Notes::default();
    let entry = Entry::new(listener, Position::new(Some(store), None, false), options, &mut notes)?;
    let registration = Registration::new(0, 0, &Ok(entry), options);
    let keyspace = Keyspace::new(store, PURPOSE, options);
    let deadline = Deadline::after(options.timeout);
    while !deadline.has_passed() {
        let Some(LeaderLease { session, .. }) = keyspace.await_lease(deadline.left())? else {
            continue;
        };
        let (limit, left) = (deadline.limit, deadline.left());
        let queued =
            QueuedRegistration { registration: registration.clone(), exit_order: 0, limit, left };
        let key = queue::push(&keyspace, session, &queued)?;
        let answer = await_answer(&keyspace, session, registration.nonce, deadline);
        if let Some(announcement) = answer.inspect_err(|_| drop(store.delete(&key)))? {
            if let Some(place @ 1..) = announcement.place(registration.nonce)
                && let Err(error) = keyspace.leave(session, announcement.members.len(), place)
            {
                log!(DEBUG, "could not record that this rank has left the store: {error}");
            }
            return AddressTable::new(announcement.outcome, listener.id(), notes);
        }
        store.delete(&key)?;
        if keyspace.lease()?.is_none_or(|lease| lease.session != session) {
            store.delete(&keyspace.key(session, "count"))?;
        }
    }
    Err(Error::rendezvous(format!("no group admitted this process within {:?}", options.timeout)))
}

/// Returns `None` if the session ends without this newcomer, or the deadline passes.
fn await_answer(
    keyspace: &Keyspace,
    session: u128,
    nonce: u64,
    deadline: Deadline,
) -> Result<Option<Announcement>> {
    while !deadline.has_passed() {
        // The leader announces before it removes the lease, so reading in this order misses nothing.
        let is_open = keyspace.lease()?.is_some_and(|lease| lease.session == session);
        let slice =
            if is_open { POLL_INTERVAL.min(deadline.left()) } else { Duration::from_millis(1) };
        if let Some(head) = keyspace.await_announcement(session, slice)? {
            if let Some(announcement) = keyspace.read_announcement(session, &head, nonce)? {
                return Ok(Some(announcement));
            }
            if is_open {
                // The announcement is for others, and a store cannot wait for a key's removal.
                std::thread::sleep(slice / 10);
            }
        }
        if !is_open {
            break;
        }
    }
    Ok(None)
}

/// Waits for `count` newcomers. One whose settings differ from `options` gets an error, and so does
/// this call. It gives up if the group has a `failure`. If it fails, the other newcomers go on waiting.
pub(crate) fn collect_applicants(
    store: &dyn Store,
    count: usize,
    options: &Options,
    timeout: Duration,
    failure: impl Fn() -> Option<Error>,
) -> Result<Applicants> {
    let keyspace = Keyspace::new(store, PURPOSE, options);
    let deadline = Deadline::after(timeout);
    let (stale, lease) = (keyspace.lease()?, LeaderLease::new());
    keyspace.force_lease(lease)?;
    stale.map_or(Ok(()), |stale| queue::remove_session(&keyspace, stale.session))?;

    let LeaderLease { session, .. } = lease;
    let leader = session as u64;
    let view = Position::new(Some(store), None, false).store;
    let mut applicants = Applicants { endpoints: Vec::new(), session, members: vec![leader] };
    let mut queue = QueueReader::new(&keyspace, session);
    while applicants.endpoints.len() < count {
        let failure = failure();
        if failure.is_some() || deadline.has_passed() {
            keyspace.remove_lease()?;
            queue::remove_session(&keyspace, session)?;
            let came = applicants.endpoints.len();
            let reason = format!("{came} of {count} newcomers came within {timeout:?}");
            return Err(failure.unwrap_or_else(|| Error::rendezvous(reason)));
        }
        let arrivals = queue.take(POLL_INTERVAL.min(deadline.left()))?;
        for (QueuedRegistration { registration, .. }, is_authentic) in
            arrivals.into_iter().take(count - applicants.endpoints.len())
        {
            match validate(&registration, is_authentic, options) {
                Ok(entry) => {
                    applicants.endpoints.push(entry.into_info(view));
                    applicants.members.push(registration.nonce);
                }
                Err(reason) => {
                    let outcome = Outcome::Failed { ranks: Vec::new(), reason: reason.clone() };
                    let announcement =
                        Announcement { members: vec![leader, registration.nonce], outcome };
                    end_session(&keyspace, session, &announcement, FAILURE_LINGER, |_| false)?;
                    return Err(Error::rendezvous(reason));
                }
            }
        }
    }
    Ok(applicants)
}

/// The newcomer's entry, or why it cannot join.
fn validate(
    registration: &Registration,
    is_authentic: bool,
    options: &Options,
) -> Result<Entry, String> {
    match difference(&settings(options), &registration.settings, is_authentic) {
        Some((what, [ours, theirs])) => Err(format!(
            "{what} is {ours} in the group, but {theirs} on a newcomer ({})",
            process(registration)
        )),
        None => {
            Entry::decode(&registration.entry).map_err(|why| format!("a newcomer's record: {why}"))
        }
    }
}

/// Gives the applicants the new group's id and `endpoints`: the old members first. Returns when
/// the applicants no longer need the store.
pub(crate) fn welcome(
    listener: &dyn Listener,
    store: &dyn Store,
    applicants: &Applicants,
    group: u64,
    endpoints: &[EndpointInfo],
    options: &Options,
) -> Result<()> {
    let entry =
        |info: &EndpointInfo| Entry { info: info.clone(), alternatives: Vec::new(), store: None };
    let outcome =
        Outcome::Table { group, entries: endpoints.iter().map(|it| entry(it).encode()).collect() };
    let announcement = Announcement { members: applicants.members.clone(), outcome };
    let idle_limit = options.peer_timeout.min(options.timeout);
    end_session(
        &Keyspace::new(store, PURPOSE, options),
        applicants.session,
        &announcement,
        idle_limit,
        |place| listener.is_refused_by(&applicants.endpoints[place - 1]),
    )
}

fn end_session(
    keyspace: &Keyspace,
    session: u128,
    announcement: &Announcement,
    idle_limit: Duration,
    has_exited: impl Fn(usize) -> bool,
) -> Result<()> {
    keyspace.announce(session, announcement)?;
    // The newcomers act on the announcement, so it stands even if the store fails now.
    let members = announcement.members.len();
    let left = keyspace
        .remove_lease()
        .and_then(|()| keyspace.leave_last(session, members, idle_limit, has_exited));
    if let Err(error) = left {
        log!(DEBUG, "could not clear up after the newcomers: {error}");
    }
    Ok(())
}
