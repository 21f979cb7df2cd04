//! Ranks meet through a store.
//!
//! The first rank to arrive is the leader, so a timeout can name any missing rank, rank 0 included.
//! The leader writes a lease that names a new session, reads the registrations that the followers
//! queue, and announces one outcome. Records of an earlier job are never used: a registration's key
//! includes the session's random number, and the announcement repeats each registration's nonce.
//!
//! The leader keeps renewing the lease. If it stops, as after a crash, the first follower to notice
//! cancels the session and becomes the leader. This is safe even if the old leader was only slow: the
//! announcement and the cancellation compete for one key, so a session never gets both.
//!
//! A healthy rendezvous costs about ten requests a rank, and a few more for every few seconds
//! that a rank waits.

use std::cmp::Reverse;
use std::time::Duration;

use allfold_transport::log;
use allfold_transport::wire::Wire;

use super::address_table::{AddressTable, is_alone};
use super::deadline::Deadline;
use super::entry::{Entry, Listener, Notes, Position, has_unreachable_rank};
use super::keyspace::{Announcement, Keyspace, LeaderLease};
use super::queue::{self, QueueReader, QueuedRegistration};
use super::registration::{Outcome, Registration};
use super::validator::Validator;
use crate::status::{self, Phase};
use crate::store::Store;
use crate::{Error, Operation, Options, Result, interrupt};

pub(super) const PURPOSE: &str = "meet";
/// How long a follower waits for a renewal of the lease: at first, and at most after doubling.
const LEASE_TIMEOUTS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(8)];
/// How long a failed rendezvous stays open after each arrival, so that late ranks learn the cause.
pub(super) const FAILURE_LINGER: Duration = Duration::from_secs(2);
/// How long past its limit a rank waits for the list of missing ranks.
const MAX_OVERRUN: Duration = Duration::from_secs(10);

/// Meets the other ranks through `store`. Rank 0 returns only when the others are done with it.
pub(crate) fn through_store(
    listener: &dyn Listener,
    store: &dyn Store,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<AddressTable> {
    let mut notes = Notes::default();
    if is_alone(rank, size, options)? {
        return Ok(AddressTable::alone(listener, options, notes));
    }
    notes.add("store", "the caller's".to_owned());
    let deadline = Deadline::after(options.timeout);
    let me = Participant { rank, size, is_one_host: options.is_one_host(size), hosts_store: false };
    form(listener, (store, None), me, deadline, options, notes)
}

/// What a rank knows of its part in a rendezvous.
#[derive(Debug, Clone, Copy)]
pub(super) struct Participant {
    pub rank: usize,
    pub size: usize,
    /// The launcher says that the whole group is on this host.
    pub is_one_host: bool,
    /// A rank that hosts the store is the last to return.
    pub hosts_store: bool,
}

/// Listens, and meets the other ranks in `store`, whose host may have a `name`.
///
/// A rank that knows the store's host as `localhost` takes the job to be on loopback, and only the
/// table can show that it is not. Every rank sees that in the same table, so all meet once more.
pub(super) fn form(
    listener: &dyn Listener,
    (store, name): (&dyn Store, Option<&str>),
    me: Participant,
    deadline: Deadline,
    options: &Options,
    notes: Notes,
) -> Result<AddressTable> {
    let meet_from = |position| {
        let mut notes = notes.clone();
        let entry = Entry::new(listener, position, options, &mut notes);
        let registration = Registration::new(me.rank, me.size, &entry, options);
        let outcome = meet(listener, store, registration, me.hosts_store, deadline, options);
        entry.and(outcome)?.into_table().map(|(group, entries)| (group, entries, notes))
    };
    let (mut group, mut entries, mut notes) =
        meet_from(Position::new(Some(store), name, me.is_one_host))?;
    if has_unreachable_rank(&entries) {
        log!(INFO, "some ranks listen only on loopback, but others are not there: meeting again");
        (group, entries, notes) =
            meet_from(Position::new(Some(store), name, false).off_loopback(&entries))?;
    }
    AddressTable::from_entries(group, entries, listener.id(), notes)
}

/// Takes part in one rendezvous.
pub(super) fn meet(
    listener: &dyn Listener,
    store: &dyn Store,
    registration: Registration,
    hosts_store: bool,
    deadline: Deadline,
    options: &Options,
) -> Result<Outcome> {
    let mut member = Member {
        listener,
        keyspace: Keyspace::new(store, PURPOSE, options),
        exit_order: 2 * u8::from(hosts_store) + u8::from(registration.rank == 0),
        registration,
        deadline,
        lease_timeout: (deadline.limit / 4).clamp(Duration::from_millis(20), LEASE_TIMEOUTS[0]),
        abandoned: Vec::new(),
        replaced: Vec::new(),
    };
    let (session, announcement) = member.lead_or_follow()?;
    listener.note(Phase::Following(None));
    let is_formed = matches!(announcement.outcome, Outcome::Table { .. });
    let idle_limit = if is_formed { options.peer_timeout } else { FAILURE_LINGER };
    // The outcome is valid even if the store has closed since.
    if let Err(error) = member.leave(session, &announcement, idle_limit.min(deadline.limit)) {
        log!(DEBUG, "could not clear up after the rendezvous: {error}");
    }
    Ok(announcement.outcome)
}

struct Member<'a> {
    listener: &'a dyn Listener,
    keyspace: Keyspace<'a>,
    registration: Registration,
    exit_order: u8,
    deadline: Deadline,
    /// The first of [`LEASE_TIMEOUTS`], or less under a short time limit.
    lease_timeout: Duration,
    /// Keys that this member may have made in sessions that ended without it.
    abandoned: Vec<String>,
    /// Sessions whose keys this member must delete: those it replaced, and its own cancelled ones.
    replaced: Vec<u128>,
}

impl Member<'_> {
    fn lead_or_follow(&mut self) -> Result<(u128, Announcement)> {
        let mut dead = None;
        let mut lease_timeout = self.lease_timeout;
        loop {
            self.check_overrun()?;
            let stale = match dead {
                Some(session) => self.keyspace.lease()?.filter(|lease| lease.session == session),
                None => None,
            };
            let own = LeaderLease::new();
            let lease = self.keyspace.swap_lease(stale, own)?;
            let announcement = if lease == own {
                self.replaced.extend(stale.map(|lease| lease.session));
                self.lead(own)
            } else if Some(lease.session) == dead {
                continue;
            } else {
                self.follow(lease, &mut lease_timeout)
            };
            match announcement.inspect_err(|error| self.withdraw(lease.session, error))? {
                Some(announcement) => return Ok((lease.session, announcement)),
                None => dead = Some(lease.session),
            }
            log!(DEBUG, "the rendezvous's session is stale or has lost its leader");
        }
    }

    /// A rank that is interrupted cancels its session, so that the others meet in a new one. In the
    /// old one, its next attempt would be a second rank of the same number.
    fn withdraw(&self, session: u128, error: &Error) {
        if let Error::Cancelled { .. } = error
            && let Err(error) = self.keyspace.cancel(session)
        {
            log!(DEBUG, "could not withdraw from the rendezvous: {error}");
        }
    }

    fn follow(
        &mut self,
        lease: LeaderLease,
        lease_timeout: &mut Duration,
    ) -> Result<Option<Announcement>> {
        let session = lease.session;
        let queued = QueuedRegistration {
            registration: self.registration.clone(),
            exit_order: self.exit_order,
            limit: self.deadline.limit,
            left: self.deadline.left(),
        };
        let key = queue::push(&self.keyspace, session, &queued)?;
        let mut seen = Some(lease);
        self.listener.note(Phase::Following(None));
        let head = loop {
            let slice = (*lease_timeout).min(self.deadline.left()).max(self.lease_timeout);
            if let Some(head) = self.keyspace.await_announcement(session, slice)? {
                break head;
            }
            *lease_timeout = LEASE_TIMEOUTS[1].min(2 * *lease_timeout);
            let now = self.keyspace.lease()?.filter(|lease| lease.session == session);
            if std::mem::replace(&mut seen, now) == now {
                break self.keyspace.cancel(session)?;
            }
            self.listener.note(Phase::Following(self.keyspace.missing(session)?));
            self.check_overrun()?;
        };
        let announcement =
            self.keyspace.read_announcement(session, &head, self.registration.nonce)?;
        if announcement.is_none() {
            self.abandoned.extend([key, self.keyspace.key(session, "count")]);
        }
        Ok(announcement)
    }

    fn lead(&mut self, lease: LeaderLease) -> Result<Option<Announcement>> {
        let announcement = self.gather(lease)?;
        if let Some(announcement) = announcement {
            // Remove the lease first, or a rank that starts its next rendezvous could still find it.
            self.keyspace.remove_lease()?;
            self.keyspace.set_hosted(false)?;
            if self.keyspace.announce(lease.session, &announcement)? {
                return Ok(Some(announcement));
            }
        }
        self.keyspace.cancel(lease.session)?;
        self.replaced.push(lease.session);
        Ok(None)
    }

    /// Reads registrations until the outcome is known. Returns `None` if the lease is lost.
    fn gather(&self, mut lease: LeaderLease) -> Result<Option<Announcement>> {
        let mut queue = QueueReader::new(&self.keyspace, lease.session);
        let mut validator = Validator::new(self.registration.clone());
        let mut members =
            vec![(Reverse(self.exit_order), self.registration.rank, self.registration.nonce)];
        // The earliest of all members' deadlines, and the limit that it comes from.
        let (mut deadline, mut limit) = (self.deadline, self.deadline.limit);
        // A leader that takes over late must still give the others time to register again.
        let takeover_grace = Deadline::after(self.lease_timeout);
        let mut linger = Deadline::after(FAILURE_LINGER);
        let mut renewal = Deadline::after(self.lease_timeout / 4);
        let mut published = String::new();
        while !validator.is_complete() {
            let arrivals = queue.take(renewal.limit)?;
            let is_over = (deadline.has_passed() && takeover_grace.has_passed())
                || (validator.has_conflict() && linger.has_passed());
            if arrivals.is_empty() && is_over {
                break;
            }
            for (queued, is_authentic) in arrivals {
                if queued.left < deadline.left() {
                    (deadline, limit) = (Deadline::after(queued.left), queued.limit);
                }
                let Registration { rank, nonce, .. } = queued.registration;
                members.push((Reverse(queued.exit_order), rank, nonce));
                validator.add(queued.registration, is_authentic);
                linger = Deadline::after(FAILURE_LINGER);
            }
            if renewal.has_passed() {
                self.check_overrun()?;
                if let Some(text) = status::missing(validator.missing().map(|it| it as usize)) {
                    if published != text {
                        self.keyspace.set_missing(lease.session, &text)?;
                        published.clone_from(&text);
                    }
                    self.listener.note(Phase::Leading(text));
                }
                let next = LeaderLease { renewals: lease.renewals + 1, ..lease };
                if self.keyspace.swap_lease(Some(lease), next)? != next {
                    return Ok(None);
                }
                (lease, renewal) = (next, Deadline::after(renewal.limit));
            }
        }
        members.sort_unstable();
        let members = members.into_iter().map(|(_, _, nonce)| nonce).collect();
        Ok(Some(Announcement { members, outcome: validator.decide(limit) }))
    }

    fn check_overrun(&self) -> Result<()> {
        interrupt::check(Operation::RENDEZVOUS)?;
        if self.deadline.overrun() < MAX_OVERRUN {
            return Ok(());
        }
        Err(Error::rendezvous(format!(
            "no rank could lead it to an end within {:?}",
            self.deadline.limit
        )))
    }

    fn leave(
        &self,
        session: u128,
        announcement: &Announcement,
        idle_limit: Duration,
    ) -> Result<()> {
        self.abandoned.iter().try_for_each(|key| self.keyspace.store.delete(key).map(drop))?;
        self.replaced
            .iter()
            .try_for_each(|session| queue::remove_session(&self.keyspace, *session))?;
        let members = announcement.members.len();
        if let Some(place @ 1..) = announcement.place(self.registration.nonce) {
            return self.keyspace.leave(session, members, place);
        }
        let has_exited = |rank: usize| {
            let Outcome::Table { entries, .. } = &announcement.outcome else { return false };
            let entry = entries.get(rank).and_then(|bytes| Entry::decode(bytes).ok());
            let view = Position::new(Some(self.keyspace.store), None, false).store;
            entry.is_some_and(|entry| self.listener.is_refused_by(&entry.into_info(view)))
        };
        self.keyspace.leave_last(session, members, idle_limit, has_exited)
    }
}
