//! A sender and a matcher that hand each other their frames, with no link between them.

use super::matcher::Arrival;
use super::zero_copy::ZeroCopy;
use super::*;
use crate::frame::{Envelope, Frame, Label, Slot};
use crate::outputs::{Action, GroupKey, Outputs, Owner, SendCompletion};
use crate::payload::Destination;
use crate::wire::Malformed;
use crate::{Sink, UnboundBuffer};

const MIB: usize = 1 << 20;

fn envelope(group: u64, tag: u32) -> Envelope {
    Envelope { slot: Slot { group, sequence: 0, tag, segment: 0 }, label: Label::default() }
}

fn unbound(bytes: &mut [u8]) -> UnboundBuffer {
    // SAFETY: each test keeps its buffers to its end.
    unsafe { UnboundBuffer::new(bytes.as_mut_ptr(), bytes.len()) }
}

/// One receiver, and a sender for each of its peers. A receive's key is its index in `sinks`.
struct Rig {
    senders: Vec<Sender>,
    matchers: Vec<Matcher>,
    pool: Pool,
    zero_copy: ZeroCopy,
    sinks: Vec<Sink>,
    ticks: Receives,
    deliveries: Vec<Delivery>,
    /// The senders' outputs, and the matchers'.
    near: Outputs,
    far: Outputs,
}

impl Rig {
    fn new(peers: usize) -> Self {
        let (senders, matchers) = (0..peers).map(|it| (Sender::new(it), Matcher::new(it))).unzip();
        let pool = Pool::new(64 * MIB);
        let (sinks, ticks, deliveries, near, far) = Default::default();
        let zero_copy = ZeroCopy::NEVER;
        let mut rig =
            Self { senders, matchers, pool, zero_copy, sinks, ticks, deliveries, near, far };
        rig.matchers.iter_mut().for_each(|it| it.handle_linked(&mut rig.pool, &mut rig.far));
        rig.run();
        rig
    }

    /// The send's token is its tag.
    fn send(&mut self, peer: usize, envelope: Envelope, bytes: &mut [u8]) -> u64 {
        let owner = Owner { token: envelope.slot.tag.into(), group: GroupKey(0) };
        let completion = SendCompletion { owner, rank: 0, len: bytes.len() };
        self.senders[peer].send(
            completion,
            envelope,
            (unbound(bytes), super::zero_copy::Purpose::Any),
            &mut self.near,
        )
    }

    fn receive(&mut self, peer: usize, envelope: Envelope, into: &mut [u8]) {
        let posted = Posted { receive: self.sinks.len(), rank: peer };
        self.sinks.push(Sink::copy(unbound(into)));
        match self.matchers[peer].peek(envelope.slot) {
            Some((_, id)) => self.pair(id, posted),
            None => self.matchers[peer].post(
                envelope.slot,
                posted.receive as u64,
                posted,
                &mut self.far,
            ),
        }
    }

    fn pair(&mut self, id: u64, posted: Posted) {
        let receive = (posted, self.sinks[posted.receive]);
        self.deliveries.extend(self.matchers[posted.rank].pair(
            id,
            receive,
            &mut self.pool,
            &mut self.far,
        ));
    }

    /// Passes frames both ways until there are none. Gives the tokens of the sends that finished.
    fn run(&mut self) -> Vec<u64> {
        while self.step_matchers() | self.step_senders() {}
        self.near.take_finished()
    }

    fn step_matchers(&mut self) -> bool {
        let Some(action) = self.far.actions.pop_front() else { return false };
        let (Action::Send { peer, frame }, out) = (action, &mut self.near) else {
            self.share_credit();
            return true;
        };
        match (frame, &mut self.senders[peer]) {
            (Frame::Credit { amount, allowance }, it) => it.handle_credit(amount, allowance, out),
            (Frame::CreditRecall, it) => it.handle_credit_recall(out),
            (Frame::Solicit { slot }, it) => it.handle_solicit(slot, out).unwrap(),
            (Frame::Unsolicit { slot }, it) => it.handle_unsolicit(slot),
            (Frame::ClearToSend { id, attempt }, it) => it.handle_clear_to_send(id, attempt),
            (Frame::ReadAck { id, attempt }, it) => it.handle_read_ack(id, attempt, out),
            (Frame::Ack { id }, it) => it.handle_ack(id, out),
            (Frame::Halt { id }, it) => it.handle_halt(id),
            (other, _) => panic!("{other:?}"),
        }
        true
    }

    fn share_credit(&mut self) {
        let (pool, out) = (&mut self.pool, &mut self.far);
        if pool.starved_peer().is_some_and(|it| !self.matchers[it].answer_credit_request(pool, out))
        {
            self.matchers.iter_mut().for_each(|matcher| matcher.recall_credit(pool, out));
        }
    }

    fn step_senders(&mut self) -> bool {
        if let Some(action) = self.near.actions.pop_front() {
            if let Action::Send { peer, frame } = action {
                self.read(peer, frame, &[]);
            }
            return true;
        }
        let Some(peer) = self.senders.iter().position(Sender::has_output) else { return false };
        let sender = &mut self.senders[peer];
        if let Some(outbound) =
            sender.poll_frame(self.zero_copy).or_else(|| sender.poll_chunk(self.zero_copy))
        {
            let mut payload = Vec::new();
            outbound.body.raw().append_to(&mut payload);
            sender.handle_written(&mut self.near);
            self.read(peer, outbound.frame, &payload);
        }
        true
    }

    fn read(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
        let (matcher, pool, out) = (&mut self.matchers[peer], &mut self.pool, &mut self.far);
        match frame {
            Frame::Eager { envelope, len, zero_copy } => {
                self.arrive(peer, envelope, len, Arrival::Eager { zero_copy })
            }
            Frame::RequestToSend { envelope, len, solicited, overtakes } => {
                self.arrive(peer, envelope, len, Arrival::Rendezvous { solicited, overtakes })
            }
            Frame::InOrder { id } => matcher.handle_in_order(id, self.ticks.tick()),
            Frame::Chunk { id, attempt, offset, len, zero_copy } => {
                matcher.handle_chunk((id, attempt), (offset, len), zero_copy).unwrap()
            }
            Frame::Commit { id, attempt } => {
                self.deliveries.extend(matcher.handle_commit((id, attempt), pool, out))
            }
            Frame::Withdraw { id } => _ = matcher.discard(id, pool, out),
            Frame::CreditRequest { least, most } => {
                matcher.handle_credit_request(least, most, pool, out)
            }
            Frame::CreditReturn { amount } => {
                matcher.handle_credit_return(amount, pool, out).unwrap()
            }
            other => panic!("{other:?}"),
        }
        if !payload.is_empty() {
            let matcher = &mut self.matchers[peer];
            match matcher.destination(&mut self.pool) {
                Destination::Sink(cursor) => cursor.absorb(payload),
                Destination::Buffer(buffer) => buffer.extend(payload),
                Destination::Window(_) | Destination::Discard => {}
            }
            self.deliveries.extend(matcher.handle_payload(
                payload.len(),
                &mut self.pool,
                &mut self.far,
            ));
        }
    }

    fn arrive(&mut self, peer: usize, envelope: Envelope, len: usize, arrival: Arrival) {
        let matcher = &mut self.matchers[peer];
        let id = matcher.arrive(envelope, len, arrival, self.ticks.tick()).unwrap();
        if let Some(posted) = matcher.posted_for_message(id) {
            matcher.unpost(envelope.slot, posted.receive as u64, &mut self.far);
            self.pair(id, posted);
        }
    }

    /// Sends `count` messages of a MiB in group 0, and says how many of them finish.
    fn flood(&mut self, peer: usize, count: u32, bytes: &mut [u8]) -> usize {
        (0..count).for_each(|tag| _ = self.send(peer, envelope(0, tag), bytes));
        self.run().len()
    }
}

#[test]
fn messages_match_by_slot_and_keep_their_order_within_it() {
    let (mut rig, mut sent, mut got) = (Rig::new(1), [[1], [2], [3]], [[0]; 3]);
    for (tag, byte) in [7, 8, 7].into_iter().zip(&mut sent) {
        rig.send(0, envelope(0, tag), byte);
    }
    assert_eq!(rig.run(), [7, 8, 7]);
    for (tag, byte) in [8, 7, 7].into_iter().zip(&mut got) {
        rig.receive(0, envelope(0, tag), byte);
    }
    assert_eq!(got, [[2], [1], [3]]);
}

#[test]
fn a_long_message_waits_for_a_receive_and_outlives_a_cancelled_one() {
    let (mut rig, mut sent, mut got) = (Rig::new(1), vec![5; 3 * MIB], vec![0; 3 * MIB]);
    rig.send(0, envelope(0, 7), &mut sent);
    assert_eq!(rig.run(), []);
    rig.receive(0, envelope(0, 7), &mut got);
    rig.step_matchers();
    rig.step_senders();
    rig.matchers[0].unpair(0, &mut rig.pool, &mut rig.far);
    assert_eq!((rig.run(), rig.deliveries.len()), (vec![], 0));
    rig.receive(0, envelope(0, 7), &mut got);
    assert!(rig.run() == [7] && got == sent);
}

#[test]
fn a_zero_copy_message_is_delivered_only_if_its_sender_commits() {
    for is_cancelled in [false, true] {
        let (mut rig, mut sent, mut got) = (Rig::new(1), [5; 100], [0; 100]);
        rig.zero_copy = ZeroCopy { from: 100, ..ZeroCopy::NEVER };
        rig.receive(0, envelope(0, 7), &mut got);
        let serial = rig.send(0, envelope(0, 7), &mut sent);
        rig.step_senders();
        assert!(got == sent && rig.deliveries.is_empty());
        if is_cancelled {
            rig.senders[0].cancel(serial, &mut rig.near);
        }
        assert_eq!([rig.run().len(), rig.deliveries.len()], [usize::from(!is_cancelled); 2]);
    }
}

#[test]
fn any_one_of_many_peers_can_use_nearly_the_whole_budget_and_no_more() {
    for (peers, peer) in [(1, 0), (100, 0), (100, 99)] {
        let finished = Rig::new(peers).flood(peer, 70, &mut vec![0; MIB]);
        assert!((62..=63).contains(&finished), "{finished} of {peers}");
    }
}

#[test]
fn freed_credit_goes_to_the_peer_that_has_less() {
    let (mut rig, mut bytes) = (Rig::new(2), vec![0; MIB]);
    let taken = rig.flood(0, 200, &mut bytes);
    assert_eq!((taken, rig.flood(1, 5, &mut bytes)), (62, 0));
    let mut into = vec![0; MIB];
    for tag in 0..10 {
        rig.receive(0, envelope(0, tag), &mut into);
        rig.run();
    }
    assert!((0..5).all(|tag| rig.matchers[1].peek(envelope(0, tag).slot).is_some()));
}

#[test]
fn blocked_sends_hold_up_neither_a_posted_receive_nor_another_group() {
    let (mut rig, mut bytes, mut got) = (Rig::new(1), vec![5; MIB], vec![0; MIB]);
    rig.flood(0, 100, &mut bytes);
    rig.send(0, envelope(1, 1000), &mut bytes[..60_000]);
    assert_eq!(rig.run(), [1000]);
    // The receive comes after its send, and then before it.
    rig.receive(0, envelope(0, 99), &mut got);
    assert!(rig.run() == [99] && got == bytes);
    rig.receive(0, envelope(0, 2000), &mut got);
    assert_eq!(rig.run(), []);
    rig.send(0, envelope(0, 2000), &mut bytes);
    assert_eq!(rig.run(), [2000]);
}

#[test]
fn a_message_that_overtook_others_keeps_its_place_for_a_receive_of_any_tag() {
    let (mut rig, mut bytes, mut got) = (Rig::new(1), vec![5; MIB], vec![0; MIB]);
    assert!(rig.flood(0, 100, &mut bytes) < 80);
    // A receive brings message 90 ahead of its turn, and is cancelled before that arrives.
    let slot = envelope(0, 90).slot;
    rig.receive(0, envelope(0, 90), &mut got);
    rig.matchers[0].unpost(slot, 0, &mut rig.far);
    rig.run();
    assert!(rig.matchers[0].peek(slot).is_some());
    let any = Envelope { slot: Slot::tagged(0, None), label: Label::default() };
    for _ in 0..100 {
        rig.receive(0, any, &mut got);
        rig.run();
    }
    assert!(rig.deliveries.iter().map(|it| it.tag).eq(0..100));
}

#[test]
fn a_peer_cannot_send_what_it_was_not_allowed_to() {
    let matcher = &mut Rig::new(1).matchers[0];
    let mut arrive = |len, arrival| matcher.arrive(envelope(0, 0), len, arrival, 0);
    let eager = (0..5).filter(|_| arrive(MIB, Arrival::Eager { zero_copy: false }).is_ok());
    assert_eq!(eager.count(), 3);
    assert!(arrive(8, Arrival::Rendezvous { solicited: true, overtakes: false }).is_err());
    let id = arrive(8, Arrival::Rendezvous { solicited: false, overtakes: false }).unwrap();
    for chunk in [(id, 1), (id + 1, 0)] {
        let expected = Malformed("a chunk came before it was asked for");
        assert_eq!(matcher.handle_chunk(chunk, (7, 1), false), Err(expected));
    }
}

#[test]
fn a_receive_of_a_collective_takes_only_its_own_label_and_length() {
    let (mut receives, mut ours) = (Receives::default(), envelope(0, 0));
    let (owner, mut bytes) = (Owner { token: 0, group: GroupKey(0) }, [0; 8]);
    let sink = (Sink::copy(unbound(&mut bytes)), Wanted::default());
    let key = receives.insert(owner, &[0], ours, sink);
    assert_eq!(
        [7, 9].map(|len| receives[key].check(&ours, len)),
        [Ok(()), Err(Misfit::TooLong { tag: 0 })]
    );
    ours.slot.sequence = 1;
    let (key, theirs) =
        (receives.insert(owner, &[0], ours, sink), Envelope { label: Label(1, 0), ..ours });
    assert_eq!(
        [8, 7].map(|len| receives[key].check(&ours, len)),
        [Ok(()), Err(Misfit::OtherLength)]
    );
    assert_eq!(receives[key].check(&theirs, 8), Err(Misfit::OtherCall(Label(1, 0))));
}
