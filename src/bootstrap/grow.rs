//! Newcomers join a group that is already running.
//!
//! The group's rank 0 leads a session, as in a rendezvous, but only while it wants newcomers. They
//! wait for its door and post their claims then, so one that died while it waited is never seen.

use std::time::Duration;

use allfold_transport::EndpointInfo;
use allfold_transport::wire::Wire;

use super::board::{Board, Decision, Door};
use super::claim::{Claim, Outcome, settings};
use super::clock::Deadline;
use super::inbox::{self, Inbox, Letter};
use super::judge::{difference, process};
use super::presence::{Entry, Listener, Notes, Position};
use super::rendezvous::LAST_CALL;
use super::roster::Roster;
use crate::store::Store;
use crate::{Error, Options, Result};

const PURPOSE: &str = "grow";
/// How often a wait is broken off to look for a wake-up that a crash has lost.
const GLANCE: Duration = Duration::from_secs(1);

/// Newcomers that wait to be [`welcome`]d.
#[derive(Debug)]
pub(crate) struct Applicants {
    pub endpoints: Vec<EndpointInfo>,
    session: u128,
    /// The collector's nonce, then theirs.
    members: Vec<u64>,
}

/// Waits until a group admits this process.
pub(crate) fn apply(
    listener: &dyn Listener,
    store: &dyn Store,
    options: &Options,
) -> Result<Roster> {
    options.validate()?;
    let mut notes = Notes::default();
    let entry = Entry::new(listener, Position::new(Some(store), None, false), options, &mut notes)?;
    let claim = Claim::new(0, 0, &Ok(entry), options);
    let board = Board::new(store, PURPOSE, options);
    let deadline = Deadline::after(options.timeout);
    while !deadline.has_passed() {
        let Some(Door { session, .. }) = board.await_door(deadline.left())? else { continue };
        let (limit, left) = (deadline.limit, deadline.left());
        let letter = Letter { claim: claim.clone(), seniority: 0, limit, left };
        let key = inbox::post(&board, session, &letter)?;
        if let Some(verdict) = await_answer(&board, session, claim.nonce, deadline)? {
            if let Err(error) = board.leave(session, &verdict.members, claim.nonce, Duration::ZERO)
            {
                tracing::debug!("could not take leave of the store: {error}");
            }
            return Roster::new(verdict.outcome, listener.id(), notes);
        }
        store.delete(&key)?;
        if board.door()?.is_none_or(|door| door.session != session) {
            store.delete(&board.key(session, "count"))?;
        }
    }
    Err(Error::rendezvous(format!("no group admitted this process within {:?}", options.timeout)))
}

/// Gives nothing once the session has ended without this newcomer, or time is up.
fn await_answer(
    board: &Board,
    session: u128,
    nonce: u64,
    deadline: Deadline,
) -> Result<Option<Decision>> {
    while !deadline.has_passed() {
        // A verdict is written before the door goes, so a look that follows that misses none.
        let is_open = board.door()?.is_some_and(|door| door.session == session);
        let slice = if is_open { GLANCE.min(deadline.left()) } else { Duration::from_millis(1) };
        if let Some(head) = board.await_verdict(session, slice)? {
            if let Some(verdict) = board.read_verdict(session, &head, nonce)? {
                return Ok(Some(verdict));
            }
            if is_open {
                // The verdict is for others, and the store cannot wait for a door to go.
                std::thread::sleep(slice / 10);
            }
        }
        if !is_open {
            break;
        }
    }
    Ok(None)
}

/// Waits for `count` newcomers. One whose settings differ from `options` is told so, and fails this
/// call. The others go on waiting if it fails.
pub(crate) fn collect_applicants(
    store: &dyn Store,
    count: usize,
    options: &Options,
    timeout: Duration,
) -> Result<Applicants> {
    let board = Board::new(store, PURPOSE, options);
    let deadline = Deadline::after(timeout);
    let (stale, door) = (board.door()?, Door::new());
    board.force_door(door)?;
    stale.map_or(Ok(()), |stale| inbox::sweep(&board, stale.session))?;

    let Door { session, .. } = door;
    let collector = session as u64;
    let view = Position::new(Some(store), None, false).store;
    let mut applicants = Applicants { endpoints: Vec::new(), session, members: vec![collector] };
    let mut inbox = Inbox::new(&board, session);
    while applicants.endpoints.len() < count {
        if deadline.has_passed() {
            board.remove_door()?;
            inbox::sweep(&board, session)?;
            let came = applicants.endpoints.len();
            return Err(Error::rendezvous(format!(
                "{came} of {count} newcomers came within {timeout:?}"
            )));
        }
        let letters = inbox.take(GLANCE.min(deadline.left()))?;
        for (Letter { claim, .. }, is_authentic) in
            letters.into_iter().take(count - applicants.endpoints.len())
        {
            match examine(&claim, is_authentic, options) {
                Ok(entry) => {
                    applicants.endpoints.push(entry.into_info(view));
                    applicants.members.push(claim.nonce);
                }
                Err(reason) => {
                    let outcome = Outcome::Failed { ranks: Vec::new(), reason: reason.clone() };
                    let verdict = Decision { members: vec![collector, claim.nonce], outcome };
                    conclude(&board, session, &verdict, LAST_CALL)?;
                    return Err(Error::rendezvous(reason));
                }
            }
        }
    }
    Ok(applicants)
}

/// The newcomer's entry, or why it cannot join.
fn examine(claim: &Claim, is_authentic: bool, options: &Options) -> Result<Entry, String> {
    match difference(&settings(options), &claim.settings, is_authentic) {
        Some((what, [ours, theirs])) => Err(format!(
            "{what} is {ours} in the group, but {theirs} on a newcomer ({})",
            process(claim)
        )),
        None => Entry::decode(&claim.entry).map_err(|why| format!("a newcomer's record: {why}")),
    }
}

/// Gives the applicants the new group's id and `endpoints`: the old members', then theirs. Returns when
/// they are done with the store.
pub(crate) fn welcome(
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
    let verdict = Decision { members: applicants.members.clone(), outcome };
    let patience = options.peer_timeout.min(options.timeout);
    conclude(&Board::new(store, PURPOSE, options), applicants.session, &verdict, patience)
}

fn conclude(board: &Board, session: u128, verdict: &Decision, patience: Duration) -> Result<()> {
    board.announce(session, verdict)?;
    board.remove_door()?;
    board.leave(session, &verdict.members, verdict.members[0], patience)
}
