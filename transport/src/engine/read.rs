//! Routes each frame that a connection reads to the component that it is for.

use super::Engine;
use super::peers::Peer;
use crate::Loss;
use crate::connection::{Incoming, PayloadKind};
use crate::frame::{Envelope, Frame};
use crate::message::{Arrival, Delivery, Mode};
use crate::outputs::Action;
use crate::rma::IncomingPut;

/// Reads from one link before the others, and the writes, get a turn.
const READS_A_TURN: usize = 8;

/// How reading from a link ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    Progress,
    /// The link has nothing now.
    Drained,
    /// The next message has no receive yet.
    Unexpected,
}

/// What to do with an eager message that has no receive yet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unexpected {
    /// Leave it in the link, where its receive may soon take it without a copy.
    Leave,
    Buffer,
}

impl Engine {
    /// Reads until there is an event, since its owner may post the receive for what comes next.
    #[inline]
    pub(super) fn read(&mut self, peer: usize, unexpected: Unexpected) -> Read {
        let events = self.out.events.len();
        for step in 0..READS_A_TURN {
            let read = self.read_once(peer, unexpected).unwrap_or_else(|loss| {
                let loss = self.peers[peer].connection.cause_of(loss);
                self.lose(peer, loss);
                Read::Progress
            });
            self.route();
            if read != Read::Progress {
                return if step == 0 { read } else { Read::Progress };
            }
            self.peers.list_busy(peer);
            if self.out.events.len() > events {
                break;
            }
        }
        Read::Progress
    }

    #[inline]
    fn read_once(&mut self, index: usize, unexpected: Unexpected) -> Result<Read, Loss> {
        let peer = &mut self.peers[index];
        let progressed = match peer.connection.read()? {
            Incoming::Nothing => false,
            Incoming::Frame(frame, credit) => {
                peer.sender.handle_repayment(credit, &mut self.out);
                if let Frame::Eager { envelope, len, zero_copy } = frame {
                    return self.handle_eager(index, (envelope, len, zero_copy), unexpected);
                }
                self.handle_frame(index, frame)?;
                true
            }
            Incoming::Control { group, control } => {
                self.handle_control(index, group, *control)?;
                true
            }
            Incoming::Payload(PayloadKind::Message) => {
                let (len, _) =
                    peer.connection.read_payload(peer.matcher.destination(&mut self.pool))?;
                let delivery = peer.matcher.handle_payload(len, &mut self.pool, &mut self.out);
                self.deliver(delivery);
                len > 0
            }
            Incoming::Payload(PayloadKind::Access) => self.read_access(index)?,
        };
        if progressed {
            return Ok(Read::Progress);
        }
        self.peers[index].connection.handle_drained().map(|()| Read::Drained)
    }

    #[inline]
    fn handle_eager(
        &mut self,
        index: usize,
        (envelope, len, zero_copy): (Envelope, usize, bool),
        unexpected: Unexpected,
    ) -> Result<Read, Loss> {
        let Peer { connection, matcher, .. } = &mut self.peers[index];
        let posted = matcher.posted_for(envelope.slot);
        if posted.is_none() && unexpected == Unexpected::Leave {
            connection.defer(envelope, len, zero_copy);
            return Ok(Read::Unexpected);
        }
        // Nearly every small message is all here and awaited, and needs no record.
        if let Some(posted) = posted.filter(|_| !zero_copy && matcher.has_credit_for(len))
            && let receive = &self.receives[posted.receive]
            && matches!(receive.wanted.mode, Mode::Receive | Mode::Truncate)
            && receive.check(&envelope, len).is_ok()
            && connection.read_at_once(receive.sink, len)?
        {
            self.unpost(posted.receive);
            self.peers[index].matcher.handle_direct(
                envelope.slot,
                len,
                &mut self.pool,
                &mut self.out,
            );
            self.deliver(Some(Delivery { posted, tag: envelope.slot.tag, len }));
        } else {
            connection.expect_payload(PayloadKind::Message, len);
            self.handle_arrival(index, envelope, len, Arrival::Eager { zero_copy })?;
        }
        Ok(Read::Progress)
    }

    fn handle_arrival(
        &mut self,
        peer: usize,
        envelope: Envelope,
        len: usize,
        arrival: Arrival,
    ) -> Result<(), Loss> {
        let matcher = &mut self.peers[peer].matcher;
        let id = matcher.arrive(envelope, len, arrival, self.receives.tick())?;
        if matcher.posted_for_message(id).is_some() {
            self.find_receive(peer, id);
        } else if self.groups.is_over(envelope.slot.group) {
            matcher.discard(id, &mut self.pool, &mut self.out);
            // The sender waits for an answer, and must learn that none will come.
            if arrival != (Arrival::Eager { zero_copy: false }) {
                self.repeat_final_notices(peer, envelope.slot.group);
            }
        } else if envelope.slot.is_collective()
            && let Some(key) = self.groups.key(envelope.slot.group)
        {
            self.compare_labels(key, peer, envelope.slot.call(), envelope.label);
        }
        Ok(())
    }

    fn handle_frame(&mut self, index: usize, frame: Frame) -> Result<(), Loss> {
        let Peer { connection, sender, matcher, .. } = &mut self.peers[index];
        let (pool, out) = (&mut self.pool, &mut self.out);
        match frame {
            Frame::RequestToSend { envelope, len, solicited, overtakes } => self.handle_arrival(
                index,
                envelope,
                len,
                Arrival::Rendezvous { solicited, overtakes },
            )?,
            Frame::InOrder { id } => {
                matcher.handle_in_order(id, self.receives.tick());
                self.find_receive(index, id);
            }
            Frame::Chunk { id, attempt, offset, len, zero_copy } => {
                matcher.handle_chunk((id, attempt), (offset, len), zero_copy)?;
                connection.expect_payload(PayloadKind::Message, len);
            }
            Frame::Commit { id, attempt } => {
                let delivery = matcher.handle_commit((id, attempt), pool, out);
                self.deliver(delivery);
            }
            Frame::Withdraw { id } => {
                let receive = matcher.discard(id, pool, out);
                self.repost(receive);
            }
            Frame::CreditRequest { least, most } => {
                matcher.handle_credit_request(least, most, pool, out)
            }
            Frame::CreditReturn { amount } => matcher.handle_credit_return(amount, pool, out)?,

            Frame::ClearToSend { id, attempt } => sender.handle_clear_to_send(id, attempt),
            Frame::Halt { id } => sender.handle_halt(id),
            Frame::ReadAck { id, attempt } => sender.handle_read_ack(id, attempt, out),
            Frame::Ack { id } => sender.handle_ack(id, out),
            Frame::Credit { amount, allowance } => sender.handle_credit(amount, allowance, out),
            Frame::CreditRecall => sender.handle_credit_recall(out),
            Frame::Solicit { slot } => sender.handle_solicit(slot, out)?,
            Frame::Unsolicit { slot } => sender.handle_unsolicit(slot),

            Frame::Put { window, offset, len, serial, add } => {
                self.rma.handle_put(
                    index,
                    IncomingPut { window, offset, serial, add },
                    len,
                    out,
                )?;
                self.begin_access(index, len)?;
            }
            Frame::Reply { window, len } => {
                self.rma.handle_reply(index, window, len)?;
                self.begin_access(index, len)?;
            }
            Frame::Get { window, offset, len } => {
                let may_copy = connection.has_room_in_queue();
                if let Some((reply, body)) =
                    self.rma.handle_get((index, window), (offset, len), may_copy, out)?
                {
                    self.queue(index, reply, body);
                }
            }
            Frame::Freed { window, landed } => self.rma.handle_freed(index, window, landed, out),
            Frame::SignalRaised => out.action(Action::ReviewWaits),

            Frame::Goodbye => return Err(Loss::Left),
            // `read_once` routes the first, and the connection reads the body of the second.
            Frame::Eager { .. } | Frame::Control { .. } => {}
        }
        Ok(())
    }

    fn begin_access(&mut self, peer: usize, len: usize) -> Result<(), Loss> {
        self.peers[peer].connection.expect_payload(PayloadKind::Access, len);
        self.read_access(peer).map(drop)
    }

    /// Reads more of a put or a reply. False if nothing has come.
    fn read_access(&mut self, index: usize) -> Result<bool, Loss> {
        let peer = &mut self.peers[index];
        let (len, is_last) = peer.connection.read_payload(self.rma.destination(index))?;
        peer.accessed += len as u64;
        self.rma.handle_payload(index, len, is_last, &mut self.out);
        Ok(len > 0)
    }
}
