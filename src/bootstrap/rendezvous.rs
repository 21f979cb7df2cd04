//! Ranks meet through a store.
//!
//! Whoever comes first leads: it puts a new session on the door, reads the claims that the others
//! post, and announces one verdict. So any rank can be the missing one. A claim is fresh because it
//! lies under the session's random number, and a verdict because it repeats each claim's nonce.
//!
//! A leader keeps changing the door. One that has stopped, such as a crashed job's, is replaced by
//! the first follower to notice. That is safe even if it was only slow: a session gets either its
//! verdict or a mark that voids it, never both.
//!
//! A healthy rendezvous costs about ten requests a rank, and one or two more for every few seconds
//! that a rank waits.

use std::time::Duration;

use super::board::{Board, Decision, Door};
use super::claim::{Claim, Outcome};
use super::clock::Deadline;
use super::inbox::{self, Inbox, Letter};
use super::judge::Judge;
use super::presence::{Entry, Listener, Notes, Position};
use super::roster::{Roster, is_alone};
use crate::store::Store;
use crate::{Error, Options, Result};

/// How long a follower first lets the door stand still. It doubles while it waits, up to the second.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(8)];
/// How long a doomed rendezvous stays open after each arrival, so that latecomers learn the cause.
pub(super) const LAST_CALL: Duration = Duration::from_secs(2);
/// How long past its limit a rank waits for the list of those who are missing.
const OVERTIME: Duration = Duration::from_secs(10);

/// Meets the other ranks through `store`. Rank 0 returns only when the others are done with it.
pub(crate) fn through_store(
    listener: &dyn Listener,
    store: &dyn Store,
    rank: usize,
    size: usize,
    options: &Options,
) -> Result<Roster> {
    let mut notes = Notes::default();
    if is_alone(rank, size, options)? {
        return Ok(Roster::alone(listener, options, notes));
    }
    notes.add("store", "the caller's".to_owned());
    let position = Position::new(Some(store), None, options.is_one_host(size));
    let entry = Entry::new(listener, position, options, &mut notes);
    let claim = Claim::new(rank, size, &entry, options);
    let outcome = meet(store, claim, false, Deadline::after(options.timeout), options);
    Roster::new(entry.and(outcome)?, listener.id(), notes)
}

/// Takes part in one rendezvous. A member that `hosts_store` is the last to return.
pub(super) fn meet(
    store: &dyn Store,
    claim: Claim,
    hosts_store: bool,
    deadline: Deadline,
    options: &Options,
) -> Result<Outcome> {
    let mut member = Member {
        board: Board::new(store, "meet", options),
        seniority: 2 * u8::from(hosts_store) + u8::from(claim.rank == 0),
        claim,
        deadline,
        patience: (deadline.limit / 4).clamp(Duration::from_millis(20), PATIENCE[0]),
        abandoned: Vec::new(),
        replaced: Vec::new(),
    };
    let (session, verdict) = member.seek_verdict()?;
    let is_formed = matches!(verdict.outcome, Outcome::Table { .. });
    let patience = if is_formed { options.peer_timeout } else { LAST_CALL };
    // The verdict stands even if the store has gone since.
    if let Err(error) = member.leave(session, &verdict, patience.min(deadline.limit)) {
        tracing::debug!("could not clear up after the rendezvous: {error}");
    }
    Ok(verdict.outcome)
}

struct Member<'a> {
    board: Board<'a>,
    claim: Claim,
    seniority: u8,
    deadline: Deadline,
    /// The first of [`PATIENCE`], or less under a short time limit.
    patience: Duration,
    /// Keys that this member may have made in sessions that came to nothing.
    abandoned: Vec<String>,
    /// Sessions that this member took the door from, or lost it with.
    replaced: Vec<u128>,
}

impl Member<'_> {
    fn seek_verdict(&mut self) -> Result<(u128, Decision)> {
        let mut dead = None;
        let mut patience = self.patience;
        loop {
            self.check_overtime()?;
            let stale = match dead {
                Some(session) => self.board.door()?.filter(|door| door.session == session),
                None => None,
            };
            let own = Door::new();
            let door = self.board.swap_door(stale, own)?;
            let verdict = if door == own {
                self.replaced.extend(stale.map(|door| door.session));
                self.lead(own)?
            } else if Some(door.session) == dead {
                continue;
            } else {
                self.follow(door, &mut patience)?
            };
            match verdict {
                Some(verdict) => return Ok((door.session, verdict)),
                None => dead = Some(door.session),
            }
            tracing::debug!("the rendezvous's session is stale or has lost its leader");
        }
    }

    fn follow(&mut self, door: Door, patience: &mut Duration) -> Result<Option<Decision>> {
        let session = door.session;
        let letter = Letter {
            claim: self.claim.clone(),
            seniority: self.seniority,
            limit: self.deadline.limit,
            left: self.deadline.left(),
        };
        let key = inbox::post(&self.board, session, &letter)?;
        let mut seen = Some(door);
        let head = loop {
            let slice = (*patience).min(self.deadline.left()).max(self.patience);
            if let Some(head) = self.board.await_verdict(session, slice)? {
                break head;
            }
            *patience = PATIENCE[1].min(2 * *patience);
            let now = self.board.door()?.filter(|door| door.session == session);
            if std::mem::replace(&mut seen, now) == now {
                break self.board.void(session)?;
            }
            self.check_overtime()?;
        };
        let verdict = self.board.read_verdict(session, &head, self.claim.nonce)?;
        if verdict.is_none() {
            self.abandoned.extend([key, self.board.key(session, "count")]);
        }
        Ok(verdict)
    }

    fn lead(&mut self, door: Door) -> Result<Option<Decision>> {
        let verdict = self.gather(door)?;
        if let Some(verdict) = verdict {
            // The door goes first, so that a rank that hurries on to another rendezvous finds none.
            self.board.remove_door()?;
            if self.board.announce(door.session, &verdict)? {
                return Ok(Some(verdict));
            }
        }
        self.board.void(door.session)?;
        self.replaced.push(door.session);
        Ok(None)
    }

    /// Reads claims until there is a verdict, or until the door is another's.
    fn gather(&self, mut door: Door) -> Result<Option<Decision>> {
        let mut inbox = Inbox::new(&self.board, door.session);
        let mut judge = Judge::new(self.claim.clone());
        let mut members = vec![(self.seniority, self.claim.nonce)];
        // The earliest of all members' deadlines, and the limit that it comes from.
        let (mut deadline, mut limit) = (self.deadline, self.deadline.limit);
        // A leader that takes over late must still give the others time to post again.
        let roll_call = Deadline::after(self.patience);
        let mut last_call = Deadline::after(LAST_CALL);
        let mut beat = Deadline::after(self.patience / 4);
        while !judge.has_heard_all() {
            let letters = inbox.take(beat.limit)?;
            let is_over = (deadline.has_passed() && roll_call.has_passed())
                || (judge.objects() && last_call.has_passed());
            if letters.is_empty() && is_over {
                break;
            }
            for (letter, is_authentic) in letters {
                if letter.left < deadline.left() {
                    (deadline, limit) = (Deadline::after(letter.left), letter.limit);
                }
                members.push((letter.seniority, letter.claim.nonce));
                judge.hear(letter.claim, is_authentic);
                last_call = Deadline::after(LAST_CALL);
            }
            if beat.has_passed() {
                self.check_overtime()?;
                let next = Door { beat: door.beat + 1, ..door };
                if self.board.swap_door(Some(door), next)? != next {
                    return Ok(None);
                }
                (door, beat) = (next, Deadline::after(beat.limit));
            }
        }
        members.sort_by_key(|(seniority, _)| std::cmp::Reverse(*seniority));
        let members = members.into_iter().map(|(_, nonce)| nonce).collect();
        Ok(Some(Decision { members, outcome: judge.decide(limit) }))
    }

    fn check_overtime(&self) -> Result<()> {
        if self.deadline.overrun() < OVERTIME {
            return Ok(());
        }
        Err(Error::rendezvous(format!(
            "no rank could lead it to an end within {:?}",
            self.deadline.limit
        )))
    }

    fn leave(&self, session: u128, verdict: &Decision, patience: Duration) -> Result<()> {
        self.abandoned.iter().try_for_each(|key| self.board.store.delete(key).map(drop))?;
        self.replaced.iter().try_for_each(|session| inbox::sweep(&self.board, *session))?;
        self.board.leave(session, &verdict.members, self.claim.nonce, patience)
    }
}
