//! Credit bounds the memory that unexpected messages take, so a receiver can always drain its links.
//!
//! Each sender has an allowance out of the receiver's budget. It pays for every message, and is
//! repaid once the message is received or discarded. An allowance grows when its sender asks,
//! and shrinks when another sender waits for credit.

use std::collections::BTreeSet;

use crate::frame::Frame;
use crate::outputs::{Action, Outputs};
use crate::wire::Malformed;

/// Bytes in one credit.
const UNIT: usize = 128;
/// The price of the records that hold a message, whether or not its bytes come with it.
pub(super) const RECORD: u32 = credits(384);
/// What a sender keeps when its credit is recalled, so that small calls need not ask.
const FLOOR: u32 = credits(8 << 10);
/// A sender that is waiting gets its freed credit in steps of at most this much.
const STEP: u32 = credits(32 << 10);

const fn credits(bytes: usize) -> u32 {
    bytes.div_ceil(UNIT) as u32
}

/// The price of an eager message.
#[inline]
pub(super) fn price(len: usize) -> u32 {
    credits(len) + RECORD
}

/// The bytes set aside for an eager message.
#[inline]
pub(super) fn room(len: usize) -> usize {
    len.next_multiple_of(UNIT)
}

/// The policy: how much of the free `budget` to add to an `allowance`.
///
/// New links share half of the budget unasked, and the first gets a sixteenth. A sender that asks gets
/// what it `wants`, and at least doubles its allowance. So the allowance soon covers whatever the
/// link has in flight.
fn grant(&Budget { whole, free, .. }: &Budget, allowance: u32, wants: Option<u32>) -> u32 {
    wants.map_or(free.saturating_sub(whole / 2) / 8, |wants| wants.max(allowance).min(free))
}

/// The credit that a receiver has not given out.
#[derive(Debug)]
pub(super) struct Budget {
    whole: u32,
    free: u32,
    /// The senders whose requests cannot be met: the allowance that each needs, and its index.
    starved: BTreeSet<(u32, usize)>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { whole: credits(bytes), free: credits(bytes), starved: BTreeSet::new() }
    }

    /// The starved sender that needs the smallest allowance.
    #[inline]
    pub fn neediest(&self) -> Option<(u32, usize)> {
        if self.starved.is_empty() { None } else { self.starved.first().copied() }
    }
}

/// The receiver's side of one sender's credit.
#[derive(Debug)]
pub(super) struct Account {
    peer: usize,
    allowance: u32,
    /// What the sender's messages hold here.
    held: u32,
    /// What has been freed, and not yet repaid.
    owed: u32,
    request: Option<Request>,
    is_closed: bool,
}

#[derive(Debug, Clone, Copy)]
struct Request {
    least: u32,
    most: u32,
    /// The allowance that would meet it.
    needed: u32,
}

impl Account {
    pub fn new(peer: usize) -> Self {
        Self { peer, allowance: 0, held: 0, owed: 0, request: None, is_closed: false }
    }

    pub fn open(&mut self, budget: &mut Budget, out: &mut Outputs) {
        self.pay_out(grant(budget, 0, None), budget, out);
    }

    /// The sender is lost. Its messages keep their credit until they are received.
    pub fn close(&mut self, budget: &mut Budget, out: &mut Outputs) {
        self.forget_request(budget);
        (self.owed, self.is_closed) = (0, true);
        self.shrink(self.allowance - self.held, budget, out);
    }

    /// Whether the sender could have paid `price`.
    #[inline]
    pub fn allows(&self, price: u32) -> bool {
        price <= self.unspent()
    }

    #[inline]
    fn unspent(&self) -> u32 {
        self.allowance - self.held - self.owed
    }

    /// Records a message whose price the account allows.
    #[inline]
    pub fn hold(&mut self, price: u32) {
        self.held += price;
    }

    /// A message has been received or discarded.
    #[inline]
    pub fn release(&mut self, price: u32, budget: &mut Budget, out: &mut Outputs) {
        self.held -= price;
        if self.is_closed || budget.neediest().is_some() {
            return self.release_in_shortage(price, budget, out);
        }
        self.owed += price;
        self.repay_if_due(budget, out);
    }

    #[cold]
    fn release_in_shortage(&mut self, price: u32, budget: &mut Budget, out: &mut Outputs) {
        let is_poorer = |(needed, peer)| peer != self.peer && needed <= self.allowance - price;
        if self.is_closed || budget.neediest().is_some_and(is_poorer) {
            return self.shrink(price, budget, out);
        }
        self.owed += price;
        if !self.answer(budget, out) {
            self.repay_if_due(budget, out);
        }
    }

    /// Most credit goes back in the headers of other frames.
    #[inline]
    fn repay_if_due(&mut self, budget: &mut Budget, out: &mut Outputs) {
        if self.owed > self.allowance / 4 {
            self.pay_out(0, budget, out);
        }
    }

    /// The credit for the next header to carry.
    #[inline]
    pub fn take_repayment(&mut self) -> u16 {
        let amount = self.owed.min(u16::MAX.into());
        self.owed -= amount;
        amount as u16
    }

    /// False if the sender must wait. A `least` of 0 withdraws its request.
    pub fn handle_request(
        &mut self,
        (least, most): (u32, u32),
        budget: &mut Budget,
        out: &mut Outputs,
    ) -> bool {
        self.forget_request(budget);
        let needed = self.allowance.saturating_add(least);
        self.request = (least > 0).then_some(Request { least, most, needed });
        if least == 0 || self.answer(budget, out) {
            return true;
        }
        budget.starved.insert((needed, self.peer));
        out.action(Action::ShareCredit);
        false
    }

    /// Meets the sender's request, if there is one and that can be done now.
    pub fn answer(&mut self, budget: &mut Budget, out: &mut Outputs) -> bool {
        let Some(Request { least, most, needed }) = self.request else { return false };
        let is_first = budget.neediest().is_none_or(|first| (needed, self.peer) <= first);
        let growth = if is_first { grant(budget, self.allowance, Some(most)) } else { 0 };
        let is_met = growth + self.owed >= least || self.owed >= STEP;
        if is_met {
            self.pay_out(growth, budget, out);
        }
        is_met
    }

    /// Takes back the credit that the sender is not using, unless it is waiting for more.
    pub fn recall(&mut self, budget: &mut Budget, out: &mut Outputs) {
        if self.request.is_some() || self.is_closed {
            return;
        }
        let surplus = (self.allowance - self.held).saturating_sub(FLOOR).min(self.owed);
        self.owed -= surplus;
        self.shrink(surplus, budget, out);
        if self.unspent() > FLOOR {
            out.send(self.peer, Frame::CreditRecall);
        }
    }

    pub fn handle_return(
        &mut self,
        amount: u32,
        budget: &mut Budget,
        out: &mut Outputs,
    ) -> Result<(), Malformed> {
        if !self.allows(amount) {
            return Err(Malformed("it returned credit that it did not have"));
        }
        self.shrink(amount, budget, out);
        Ok(())
    }

    fn pay_out(&mut self, growth: u32, budget: &mut Budget, out: &mut Outputs) {
        self.forget_request(budget);
        budget.free -= growth;
        self.allowance += growth;
        let amount = std::mem::take(&mut self.owed) + growth;
        out.send(self.peer, Frame::Credit { amount, allowance: self.allowance });
    }

    fn shrink(&mut self, amount: u32, budget: &mut Budget, out: &mut Outputs) {
        self.allowance -= amount;
        budget.free += amount;
        if amount > 0 && budget.neediest().is_some() {
            out.action(Action::ShareCredit);
        }
    }

    fn forget_request(&mut self, budget: &mut Budget) {
        if let Some(request) = self.request.take() {
            budget.starved.remove(&(request.needed, self.peer));
        }
    }
}

/// The sender's side of its credit.
#[derive(Debug, Default)]
pub(super) struct Balance {
    unspent: u32,
    allowance: u32,
}

impl Balance {
    /// A flood of sends may not spend this, so that other groups and collectives can pass it.
    #[inline]
    fn reserve(&self) -> u32 {
        self.allowance / 64
    }

    /// What is missing to pay `price` and keep the reserve.
    #[inline]
    pub fn shortfall(&self, price: u32) -> u32 {
        price.saturating_add(self.reserve()).saturating_sub(self.unspent)
    }

    #[inline]
    pub fn try_spend(&mut self, price: u32, may_use_reserve: bool) -> bool {
        let can = if may_use_reserve { price <= self.unspent } else { self.shortfall(price) == 0 };
        self.unspent -= if can { price } else { 0 };
        can
    }

    #[inline]
    pub fn deposit(&mut self, amount: u32) {
        self.unspent = self.unspent.saturating_add(amount);
    }

    pub fn set_allowance(&mut self, allowance: u32) {
        self.allowance = allowance;
    }

    /// Gives up the credit that a recall asks for.
    pub fn take_surplus(&mut self) -> u32 {
        let surplus = self.unspent.saturating_sub(FLOOR);
        self.unspent -= surplus;
        self.allowance = self.allowance.saturating_sub(surplus);
        surplus
    }
}
