//! Bounds the messages that arrive before their receive.
//!
//! A sender pays for each message that it sends unasked, and the receiver pays back when the message
//! has left its hands. So a receiver can always drain its links.

use crate::wire::Malformed;

/// Bytes in one credit.
const UNIT: usize = 128;
/// Bytes that all peers together may have waiting at one rank.
const BUDGET: usize = 64 << 20;

/// The price of a message, with the record that holds it.
#[inline]
fn cost(len: usize) -> u32 {
    (room(len) / UNIT + 2) as u32
}

/// The bytes set aside for a message.
#[inline]
pub(super) fn room(len: usize) -> usize {
    len.next_multiple_of(UNIT)
}

/// The credit that a rank has not given out.
#[derive(Debug)]
pub(super) struct Budget(u32);

impl Budget {
    const WHOLE: u32 = (BUDGET / UNIT) as u32;

    pub fn new() -> Self {
        Self(Self::WHOLE)
    }

    /// Eight peers get 4 MiB each, the next 32 get 512 KiB, and so on, halving what is left.
    pub fn grant(&mut self) -> u32 {
        let halvings = (Self::WHOLE / self.0.max(1)).ilog2();
        let share = (Self::WHOLE / 16).checked_shr(3 * halvings).unwrap_or(0);
        self.0 -= share;
        share
    }

    pub fn reclaim(&mut self, credit: u32) {
        self.0 += credit;
    }
}

/// The credit between this rank and one peer.
#[derive(Debug, Default)]
pub(super) struct Account {
    /// What we may spend. Unknown until the peer's first `Credit` frame.
    balance: Option<u32>,
    /// What the peer may have outstanding.
    granted: u32,
    /// What its messages hold here.
    held: u32,
    /// What has been freed, and not yet paid back.
    owed: u32,
}

impl Account {
    pub fn grant(&mut self, budget: &mut Budget) {
        self.granted = budget.grant();
        self.owed = self.granted;
    }

    /// Gives the budget back all that the peer's messages do not hold.
    pub fn wind_up(&mut self, budget: &mut Budget) {
        budget.reclaim(self.granted - self.held);
        (self.granted, self.owed) = (self.held, 0);
    }

    /// How many messages the peer's credit could pay for.
    pub fn most_messages(&self) -> usize {
        (self.granted / cost(0)) as usize
    }

    pub fn open(&mut self) {
        self.balance.get_or_insert(0);
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.balance.is_some()
    }

    #[inline]
    pub fn deposit(&mut self, credit: u16) {
        self.balance = self.balance.map(|balance| balance.saturating_add(credit.into()));
    }

    #[inline]
    pub fn try_spend(&mut self, len: usize) -> bool {
        let left = self.balance.and_then(|balance| balance.checked_sub(cost(len)));
        self.balance = left.or(self.balance);
        left.is_some()
    }

    /// Whether the peer has the credit for a message.
    #[inline]
    pub fn allows(&self, len: usize) -> bool {
        self.held + self.owed + cost(len) <= self.granted
    }

    /// Records a message from the peer.
    #[inline]
    pub fn charge(&mut self, len: usize) -> Result<(), Malformed> {
        if !self.allows(len) {
            return Err(Malformed("it sent more than its credit allows"));
        }
        self.held += cost(len);
        Ok(())
    }

    /// Frees a message's credit. True if so much is owed that it deserves a frame of its own.
    #[inline]
    pub fn release(&mut self, len: usize) -> bool {
        self.held -= cost(len);
        self.owed += cost(len);
        self.owed > self.granted / 4
    }

    /// The credit for the next frame to carry.
    #[inline]
    pub fn repay(&mut self) -> u16 {
        // No grant is over 4 MiB, which is 32,768 credits.
        std::mem::take(&mut self.owed) as u16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_peers_stays_within_the_budget() {
        let mut budget = Budget::new();
        let grants: Vec<usize> = (0..70_000).map(|_| budget.grant() as usize * UNIT).collect();
        assert_eq!((grants[7], grants[8], grants[40]), (4 << 20, 512 << 10, 64 << 10));
        assert!(grants.iter().sum::<usize>() <= 64 << 20);
    }

    #[test]
    fn a_peer_cannot_overdraw() {
        let mut account = Account::default();
        account.grant(&mut Budget::new());
        account.repay();
        assert_eq!((0..5).filter(|_| account.charge(1 << 20).is_ok()).count(), 3);
    }
}
