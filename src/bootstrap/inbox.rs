//! A queue in a store, from many writers to a session's leader.

use std::time::Duration;

use allfold_transport::wire;

use super::board::Board;
use super::claim::Claim;
use crate::Result;
use crate::options::MAX_RANKS;

/// A claim, and what the leader must know of its sender.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Letter {
    pub claim: Claim,
    /// The member with the highest value leaves the store last.
    pub seniority: u8,
    /// The sender's time limit, and how much of it is left.
    pub limit: Duration,
    pub left: Duration,
}

wire!(struct Letter { claim, seniority, limit, left });

/// Posts `letter` to a session, and returns its key.
pub(super) fn post(board: &Board, session: u128, letter: &Letter) -> Result<String> {
    let ticket = board.store.add(&board.key(session, "count"), 1)?;
    let key = letter_key(board, session, ticket);
    board.store.set(&key, &board.seal(&key, letter))?;
    Ok(key)
}

/// Removes a dead session, with any letters that it holds.
pub(super) fn sweep(board: &Board, session: u128) -> Result<()> {
    for ticket in 1..=tickets(board, session)? {
        board.store.delete(&letter_key(board, session, ticket))?;
    }
    board.clear(session)
}

/// The reading end.
pub(super) struct Inbox<'a> {
    board: &'a Board<'a>,
    session: u128,
    next: i64,
    /// Tickets whose holders have not written yet, and may have died.
    skipped: Vec<i64>,
}

impl<'a> Inbox<'a> {
    pub fn new(board: &'a Board<'a>, session: u128) -> Self {
        Self { board, session, next: 1, skipped: Vec::new() }
    }

    /// Takes the letters that come within about `timeout`, each with whether it is authentic.
    pub fn take(&mut self, timeout: Duration) -> Result<Vec<(Letter, bool)>> {
        let key = letter_key(self.board, self.session, self.next);
        let mut due = Vec::new();
        if self.board.appears(&key, timeout)? {
            due.push(self.next);
            self.next += 1;
        } else {
            let end = self.next.max(tickets(self.board, self.session)? + 1);
            due.append(&mut self.skipped);
            due.extend(self.next..end);
            self.next = end;
        }

        let mut letters = Vec::new();
        for ticket in due {
            let key = letter_key(self.board, self.session, ticket);
            let Some(bytes) = self.board.store.get(&key)? else {
                self.skipped.push(ticket);
                continue;
            };
            self.board.store.delete(&key)?;
            match self.board.unseal(&key, &bytes) {
                Ok(letter) => letters.push(letter),
                Err(why) => tracing::warn!("ignoring the store's key {key:?}: {why}"),
            }
        }
        Ok(letters)
    }
}

/// How many tickets have been drawn, within reason.
fn tickets(board: &Board, session: u128) -> Result<i64> {
    Ok(board.store.add(&board.key(session, "count"), 0)?.min(2 * MAX_RANKS as i64))
}

fn letter_key(board: &Board, session: u128, ticket: i64) -> String {
    board.key(session, format_args!("in/{ticket}"))
}
