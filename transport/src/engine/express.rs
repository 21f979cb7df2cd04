//! Takes a small message straight from its link, with no posted receive and no event.

use super::frame::{Frame, HEADER_LEN};
use super::inbound::AT_ONCE;
use super::{Engine, Envelope, GroupKey};
use crate::Sink;

impl Engine {
    /// Looks up to `polls` times for a message that fills `sink`, as the next thing to come from
    /// `rank`. True if it has been received. Anything else, errors too, is left to [`Self::receive`].
    #[inline]
    pub fn try_receive(
        &mut self,
        key: GroupKey,
        rank: usize,
        envelope: Envelope,
        mut sink: Sink,
        polls: u32,
    ) -> bool {
        let (peer, len) = (&mut self.peers[self.groups[key].members[rank]], sink.capacity());
        let is_simple = len <= AT_ONCE && peer.account.allows(len) && peer.backlog.is_empty();
        let is_next = is_simple && peer.posted.is_empty() && peer.arrivals.is_empty();
        let Some(stream) =
            peer.streams.first_mut().filter(|stream| is_next && stream.inbox.is_idle())
        else {
            return false;
        };
        let link = stream.link.as_mut();
        for _ in 0..polls {
            let bytes = match link.peek(HEADER_LEN + len) {
                Ok([]) => continue,
                Ok(bytes) => bytes,
                Err(error) => {
                    stream.broken.get_or_insert(error.into());
                    break;
                }
            };
            stream.signalled = true;
            let Some((header, payload)) = bytes.split_first_chunk() else { break };
            let Some(credit) = Frame::Message { envelope, len, lent: false }.recognise(header)
            else {
                break;
            };
            peer.account.deposit(credit);
            if let Some(payload) = payload.get(..len) {
                sink.absorb(0, payload);
                link.consume(HEADER_LEN + len);
            } else {
                link.consume(HEADER_LEN);
                match link.peek(len).map(|bytes| bytes.get(..len)) {
                    Ok(Some(payload)) => sink.absorb(0, payload),
                    rest => {
                        stream.broken = stream.broken.take().or(rest.err().map(Into::into));
                        stream.inbox.await_receive(envelope, len, false);
                        break;
                    }
                }
                link.consume(len);
            }
            peer.next_arrival += 1;
            peer.traffic.received += len as u64;
            if peer.account.charge(len).is_ok() {
                peer.release(len);
            }
            return true;
        }
        false
    }
}
