//! The sending side of one peer's messages, from their posting to their completion.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::blocked::Blocked;
use super::credit::{self, Balance};
use super::zero_copy::{Purpose, ZeroCopy};
use crate::UnboundBuffer;
use crate::frame::{Envelope, Frame, MAX_PAYLOAD, Slot};
use crate::outputs::{Action, Outputs, Owner, SendCompletion};
use crate::payload::{BodyOwner, MAX_CHUNK, Outbound};
use crate::wire::Malformed;

#[derive(Debug)]
struct Send {
    completion: SendCompletion,
    envelope: Envelope,
    source: UnboundBuffer,
    purpose: Purpose,
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitingCredit,
    /// It may be written.
    Paid,
    /// It may be written, because the peer has a receive for this slot.
    Solicited {
        by: Slot,
        overtakes: bool,
    },
    /// An eager message that finishes with the batch that it is in.
    Writing,
    /// A zero-copy eager message with this id.
    AwaitingReadAck(u64),
    /// The peer has read it, and only its `Commit` is left to write.
    Committing,
    /// Its `RequestToSend` is out. `offset` bytes have gone into chunks in this `attempt`.
    Rendezvous {
        id: u64,
        attempt: u64,
        offset: usize,
    },
}

impl Send {
    fn is_eager(&self) -> bool {
        self.source.len() <= MAX_PAYLOAD && self.purpose != Purpose::Synchronous
    }

    fn price(&self) -> u32 {
        if self.is_eager() { credit::price(self.source.len()) } else { credit::RECORD }
    }
}

/// A send that has been taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Retracted {
    pub completion: SendCompletion,
    pub is_collective: bool,
    /// The peer has read all of it, and may have delivered it already.
    pub is_read: bool,
}

/// The queues hold serial numbers, and skip those whose sends have ended.
#[derive(Debug, Default)]
pub(crate) struct Sender {
    peer: usize,
    /// Every unfinished send, by its serial number.
    sends: BTreeMap<u64, Send>,
    next_serial: u64,
    /// A send that has overtaken others is here a second time, for its `InOrder` frame.
    ready: VecDeque<u64>,
    /// `Commit` frames to write, each with the send that it finishes, if there is one.
    commits: VecDeque<(Frame, Option<u64>)>,
    /// The ids of the messages that are clear to send, and have chunks left.
    cleared: BTreeSet<u64>,
    /// The sends that finish with the batch that is being written.
    in_batch: Vec<u64>,
    /// The serial numbers of the sends that wait for a frame from the peer, by message id.
    unacknowledged: BTreeMap<u64, u64>,
    next_id: u64,
    balance: Balance,
    blocked: Blocked,
    asking: Asking,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Asking {
    /// The link's first credit comes unasked.
    #[default]
    NotYetLinked,
    No,
    Unanswered,
    /// The peer must still be told when no send is blocked any more.
    Answered,
}

/// Posting and cancelling.
impl Sender {
    pub fn new(peer: usize) -> Self {
        Self { peer, ..Self::default() }
    }

    /// Starts afresh for a new link. The serial numbers go on, since a caller may hold an old one.
    pub fn restart(&mut self) {
        *self = Self { next_serial: self.next_serial, ..Self::new(self.peer) };
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        !self.ready.is_empty() || self.has_commits() || !self.cleared.is_empty()
    }

    /// The peer cannot deliver a zero-copy message before its `Commit`.
    #[inline]
    pub fn has_commits(&self) -> bool {
        !self.commits.is_empty()
    }

    /// Whether a send waits for a frame from the peer.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        !self.unacknowledged.is_empty() || self.is_blocked()
    }

    #[inline]
    fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    /// Pays for an eager message that the caller will write at once, if no send is ahead of it.
    /// Gives the serial number that it gets if it has to be [adopted](Self::adopt).
    #[inline(always)]
    pub fn try_send_now(&mut self, len: usize) -> Option<u64> {
        let is_next = !self.has_output() && !self.is_blocked() && len <= MAX_PAYLOAD;
        (is_next && self.balance.try_spend(credit::price(len), false)).then(|| {
            self.next_id += 1;
            self.next_serial
        })
    }

    /// The link did not take all of the message after `try_send_now`.
    pub fn adopt(&mut self, completion: SendCompletion, envelope: Envelope, source: UnboundBuffer) {
        let (purpose, stage) = (Purpose::Any, Stage::Writing);
        let serial = self.insert(Send { completion, envelope, source, purpose, stage });
        self.in_batch.push(serial);
    }

    /// Queues a send, and gives its serial number.
    pub fn send(
        &mut self,
        completion: SendCompletion,
        envelope: Envelope,
        (source, purpose): (UnboundBuffer, Purpose),
        out: &mut Outputs,
    ) -> u64 {
        let mut send = Send { completion, envelope, source, purpose, stage: Stage::AwaitingCredit };
        let (slot, price, serial) = (envelope.slot, send.price(), self.next_serial);
        if !self.blocked.holds_up(slot) && self.balance.try_spend(price, self.is_blocked()) {
            send.stage = Stage::Paid;
        } else if let Some(by) = self.blocked.take_solicited(slot) {
            send.stage = Stage::Solicited { by, overtakes: self.blocked.overtake(serial, slot) };
        } else {
            self.blocked.insert(serial, slot, price);
            self.insert(send);
            self.spend_credit(out);
            return serial;
        }
        self.ready.push_back(serial);
        self.insert(send)
    }

    fn insert(&mut self, send: Send) -> u64 {
        self.sends.insert(self.next_serial, send);
        self.next_serial += 1;
        self.next_serial - 1
    }

    /// Takes back a send, at whatever stage it is. It gets no event.
    pub fn cancel(&mut self, serial: u64, out: &mut Outputs) {
        self.retract(serial, out);
        self.spend_credit(out);
    }

    /// Takes back the `unwanted` sends.
    pub fn retract_where(
        &mut self,
        unwanted: impl Fn(&Owner) -> bool,
        out: &mut Outputs,
    ) -> Vec<Retracted> {
        let sends = self.sends.iter().filter(|(_, send)| unwanted(&send.completion.owner));
        let serials: Vec<_> = sends.map(|(&serial, _)| serial).collect();
        // Newest first, so that none of them takes the place of one that was solicited.
        let mut all: Vec<_> =
            serials.into_iter().rev().filter_map(|it| self.retract(it, out)).collect();
        all.reverse();
        self.spend_credit(out);
        all
    }

    fn retract(&mut self, serial: u64, out: &mut Outputs) -> Option<Retracted> {
        let send = self.sends.remove(&serial)?;
        self.blocked.forget_overtaking(serial, send.envelope.slot);
        if self.ready.back() == Some(&serial) {
            self.ready.pop_back();
        }
        match send.stage {
            Stage::AwaitingCredit => self.remove_blocked(serial, send.envelope.slot, send.price()),
            Stage::Paid => self.balance.deposit(send.price()),
            Stage::Solicited { by, .. } => self.pass_solicited(by),
            Stage::Writing => self.release_body(serial, out),
            Stage::Committing => {}
            Stage::AwaitingReadAck(id) | Stage::Rendezvous { id, .. } => {
                self.unacknowledged.remove(&id);
                self.cleared.remove(&id);
                self.release_body(serial, out);
                out.send(self.peer, Frame::Withdraw { id });
            }
        }
        let (is_collective, is_read) =
            (send.envelope.slot.is_collective(), send.stage == Stage::Committing);
        Some(Retracted { completion: send.completion, is_collective, is_read })
    }

    fn release_body(&self, serial: u64, out: &mut Outputs) {
        out.action(Action::ReleaseBody { peer: self.peer, owner: BodyOwner::Send(serial) });
    }
}

/// Frames.
impl Sender {
    /// The next frame that is not a chunk.
    pub fn poll_frame(&mut self, zero_copy: ZeroCopy) -> Option<Outbound> {
        if let Some((frame, finishes)) = self.commits.pop_front() {
            self.in_batch.extend(finishes);
            return Some(frame.into());
        }
        let serial =
            std::iter::from_fn(|| self.ready.pop_front()).find(|it| self.sends.contains_key(it))?;
        let send = self.sends.get_mut(&serial)?;
        if let Stage::Rendezvous { id, .. } = send.stage {
            return Some(Frame::InOrder { id }.into());
        }
        let (id, envelope, len) = (self.next_id, send.envelope, send.source.len());
        self.next_id += 1;
        let solicited = send.stage != Stage::Paid;
        let overtakes = matches!(send.stage, Stage::Solicited { overtakes: true, .. });
        if solicited || !send.is_eager() {
            send.stage = Stage::Rendezvous { id, attempt: 0, offset: 0 };
            self.unacknowledged.insert(id, serial);
            return Some(Frame::RequestToSend { envelope, len, solicited, overtakes }.into());
        }
        let (body, zero_copy) = zero_copy.offer_for(send.source, send.purpose);
        if zero_copy {
            send.stage = Stage::AwaitingReadAck(id);
            self.unacknowledged.insert(id, serial);
        } else {
            send.stage = Stage::Writing;
            self.in_batch.push(serial);
        }
        let frame = Frame::Eager { envelope, len, zero_copy };
        Some(Outbound { frame, body, owner: BodyOwner::Send(serial) })
    }

    /// The next chunk of the oldest message that is clear to send.
    pub fn poll_chunk(&mut self, zero_copy: ZeroCopy) -> Option<Outbound> {
        let id = *self.cleared.first()?;
        let serial = self.unacknowledged[&id];
        let Send { source, purpose, stage: Stage::Rendezvous { attempt, offset, .. }, .. } =
            self.sends.get_mut(&serial)?
        else {
            return None;
        };
        let len = MAX_CHUNK.min(source.len() - *offset);
        let (body, zero_copy) = zero_copy.offer_for(source.part(*offset, len), *purpose);
        let frame = Frame::Chunk { id, attempt: *attempt, offset: *offset, len, zero_copy };
        *offset += len;
        if *offset == source.len() {
            self.cleared.remove(&id);
        }
        Some(Outbound { frame, body, owner: BodyOwner::Send(serial) })
    }

    /// The batch has left this process.
    pub fn handle_written(&mut self, out: &mut Outputs) {
        let sends = self.in_batch.drain(..).filter_map(|serial| self.sends.remove(&serial));
        out.events.extend(sends.map(|send| send.completion.finished()));
    }

    fn stage_of(&mut self, id: u64) -> Option<&mut Stage> {
        Some(&mut self.sends.get_mut(self.unacknowledged.get(&id)?)?.stage)
    }

    pub fn handle_clear_to_send(&mut self, id: u64, attempt: u64) {
        if let Some(stage @ Stage::Rendezvous { .. }) = self.stage_of(id) {
            *stage = Stage::Rendezvous { id, attempt, offset: 0 };
            self.cleared.insert(id);
        }
    }

    pub fn handle_halt(&mut self, id: u64) {
        self.cleared.remove(&id);
    }

    /// A send that is still here has kept its bytes unchanged, and so commits them.
    pub fn handle_read_ack(&mut self, id: u64, attempt: u64, out: &mut Outputs) {
        let commit = Frame::Commit { id, attempt };
        match self.stage_of(id) {
            Some(stage @ Stage::AwaitingReadAck(_)) => {
                *stage = Stage::Committing;
                let serial = self.unacknowledged.remove(&id);
                // A faulty peer may answer before the body is all written.
                serial.inspect(|&serial| self.release_body(serial, out));
                self.commits.push_back((commit, serial));
            }
            Some(_) => out.send(self.peer, commit),
            None => {}
        }
    }

    pub fn handle_ack(&mut self, id: u64, out: &mut Outputs) {
        let Some(serial) = self.unacknowledged.remove(&id) else { return };
        self.cleared.remove(&id);
        self.release_body(serial, out);
        if let Some(send) = self.sends.remove(&serial) {
            self.blocked.forget_overtaking(serial, send.envelope.slot);
            out.event(send.completion.finished());
        }
    }
}

/// Credit.
impl Sender {
    /// Takes the credit that a header returns.
    #[inline]
    pub fn handle_repayment(&mut self, amount: u16, out: &mut Outputs) {
        self.balance.deposit(amount.into());
        if self.is_blocked() && amount > 0 {
            self.spend_credit(out);
        }
    }

    pub fn handle_credit(&mut self, amount: u32, allowance: u32, out: &mut Outputs) {
        self.balance.set_allowance(allowance);
        self.balance.deposit(amount);
        self.asking = match self.asking {
            Asking::NotYetLinked | Asking::No => Asking::No,
            Asking::Unanswered | Asking::Answered => Asking::Answered,
        };
        self.spend_credit(out);
    }

    pub fn handle_credit_recall(&mut self, out: &mut Outputs) {
        if !self.is_blocked() {
            out.send(self.peer, Frame::CreditReturn { amount: self.balance.take_surplus() });
        }
    }

    pub fn handle_solicit(&mut self, slot: Slot, out: &mut Outputs) -> Result<(), Malformed> {
        self.blocked.check_room_to_solicit()?;
        self.pass_solicited(slot);
        self.spend_credit(out);
        Ok(())
    }

    pub fn handle_unsolicit(&mut self, slot: Slot) {
        self.blocked.unsolicit(slot);
    }

    /// Lets the oldest blocked send of `slot` go without credit, or else the next to be posted.
    fn pass_solicited(&mut self, slot: Slot) {
        match self.blocked.oldest_for(slot) {
            Some(serial) => {
                let overtakes = self.blocked.overtake(serial, slot);
                self.unblock(serial, Stage::Solicited { by: slot, overtakes });
            }
            None if self.is_blocked() => self.blocked.solicit(slot),
            None => {}
        }
    }

    /// Pays for the blocked sends in order, and tells the peer what is still missing.
    fn spend_credit(&mut self, out: &mut Outputs) {
        while let Some(serial) = self.blocked.oldest() {
            let price = self.sends[&serial].price();
            if self.balance.try_spend(price, false) {
                self.unblock(serial, Stage::Paid);
                continue;
            }
            if matches!(self.asking, Asking::No | Asking::Answered) {
                let total = self.blocked.total_price().try_into().unwrap_or(u32::MAX);
                let (least, most) = (self.balance.shortfall(price), self.balance.shortfall(total));
                out.send(self.peer, Frame::CreditRequest { least, most });
                self.asking = Asking::Unanswered;
            }
            return;
        }
        self.blocked.unsolicit_all();
        if matches!(self.asking, Asking::Unanswered | Asking::Answered) {
            out.send(self.peer, Frame::CreditRequest { least: 0, most: 0 });
            self.asking = Asking::No;
        }
    }

    fn unblock(&mut self, serial: u64, stage: Stage) {
        if let Some(send) = self.sends.get_mut(&serial) {
            send.stage = stage;
            let (slot, price) = (send.envelope.slot, send.price());
            self.ready.push_back(serial);
            self.remove_blocked(serial, slot, price);
        }
    }

    fn remove_blocked(&mut self, serial: u64, slot: Slot, price: u32) {
        self.blocked.remove(serial, slot, price);
        self.ready.extend(std::iter::from_fn(|| self.blocked.poll_in_order(slot)));
    }
}
