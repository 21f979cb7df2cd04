//! The engine's caller, which keeps to the rules and watches its buffers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::engine::{
    self, CallId, Engine, Envelope, Event, GroupKey, Label, Owner, Slot, Stall, SurveyId,
};
use allfold_transport::{EndpointId, EndpointInfo, Fold, Loss, Sink, UnboundBuffer};

use crate::peer::Wire;
use crate::script::Script;

/// Surrounds each buffer, and fills it once it is given back.
pub const RETURNED: u8 = 0xEE;
const MARGIN: usize = 16;
/// How many choices the user has in each group.
const ACTS: usize = 21;
/// This rank is 1. Ranks 0 and 2 are linked, and 3 can only fail to be.
pub const SIZE: usize = 4;

struct Transfer {
    group: GroupKey,
    memory: Vec<u8>,
    is_collective: bool,
    is_open: bool,
    handle: engine::Transfer,
}

impl Transfer {
    fn end(&mut self) {
        assert!(std::mem::take(&mut self.is_open), "a transfer ends twice");
        let inside = MARGIN..self.memory.len() - MARGIN;
        self.memory[inside].fill(RETURNED);
    }
}

pub struct User {
    pub engine: Engine,
    endpoints: Vec<Arc<EndpointInfo>>,
    /// The id and key of each open group.
    groups: Vec<(u64, GroupKey)>,
    groups_made: u64,
    /// By token.
    transfers: Vec<Transfer>,
    /// Those that are not over, each with its group's id.
    surveys: Vec<(u64, SurveyId)>,
    now: Instant,
}

impl User {
    /// A user, and the streams of rank 0 and, twice, of rank 2.
    pub fn new() -> (Self, [Wire; 3]) {
        let info = |id| {
            let (host, host_id, addresses) = Default::default();
            Arc::new(EndpointInfo {
                id: EndpointId(id),
                host,
                host_id,
                pid: 0,
                cores: Default::default(),
                addresses,
            })
        };
        let endpoints: Vec<_> = (0..SIZE as u128).map(info).collect();
        let (engine, groups, transfers) =
            (Engine::new(endpoints[1].clone(), 64 << 10), Vec::new(), Vec::new());
        let (surveys, now) = (Vec::new(), Instant::now());
        let mut user = Self { engine, endpoints, groups, groups_made: 0, transfers, surveys, now };
        user.join();
        let mut connect = |peer, zero_copy_from, attach: fn(&mut Engine, _, _)| {
            let id = user.engine.link_id(EndpointId(peer)).expect("it is a member");
            let (wire, link) = Wire::new(id, zero_copy_from, peer == 2);
            attach(&mut user.engine, id, link);
            wire
        };
        let wires = [
            connect(0, 16, Engine::attach),
            connect(2, usize::MAX, Engine::attach),
            connect(2, 16, Engine::attach_stream),
        ];
        (user, wires)
    }

    fn join(&mut self) {
        let (id, key) = (self.groups_made, self.engine.join(self.groups_made, 1, &self.endpoints));
        self.groups.push((id, key));
        self.open_window(id, key);
        self.groups_made += 1;
    }

    pub fn act(&mut self, script: &mut Script<'_>) {
        let choice = script.below(2 * ACTS);
        let Some(&(id, key)) = self.groups.get(choice / ACTS) else { return self.join() };
        let (engine, second) = (&mut self.engine, Duration::from_secs(1));
        let call = |script: &mut Script<'_>| CallId {
            tag: script.below(2) as u32,
            sequence: 1 + script.below(2) as u64,
        };
        match choice % ACTS {
            0 | 1 => self.post(id, key, true, script),
            2 | 3 => self.post(id, key, false, script),
            4 => _ = engine.poll(),
            5 | 6 => self.sweep(),
            7 => {
                self.now += Duration::from_millis(1 << script.below(13));
                let next = engine.handle_time(self.now);
                assert!(next.is_none_or(|next| next > self.now), "its timer spins");
            }
            8 => {
                let token = script.below(self.transfers.len().max(1));
                if let Some(transfer) =
                    self.transfers.get_mut(token).filter(|it| it.is_open && !it.is_collective)
                {
                    engine.cancel(transfer.handle);
                    transfer.end();
                }
            }
            9 => _ = engine.enter(key, call(script).tag, Label(script.below(2) as u64, 0)),
            10 => engine.finish(key, call(script)),
            11 => engine.ask(key, call(script), true),
            12 => engine.find_stragglers(key, call(script), second),
            13 => engine.agree(key, 0, &[], second, self.now),
            14 => engine.handle_dial_failure(EndpointId(3), Loss::Left),
            15..19 => self.access(id, key, script),
            19 => {
                let stall = Stall { call: Some(call(script)), waited: second };
                let stall = (script.below(2) == 0).then_some(stall);
                self.surveys.push((id, engine.begin_survey(key, stall, self.now)));
            }
            _ => {
                engine.release(key);
                self.groups.remove(choice / ACTS);
                self.end_all(key);
            }
        }
    }

    fn post(&mut self, group: u64, key: GroupKey, is_send: bool, script: &mut Script<'_>) {
        let slot = Slot {
            group,
            sequence: script.below(3) as u64,
            tag: script.below(2) as u32,
            segment: 0,
        };
        let (envelope, is_collective) =
            (Envelope { slot, label: Label::default() }, slot.sequence != 0);
        let (len, rank) = (4 * script.below(10), script.below(SIZE));
        let (owner, buffer) = self.begin(key, len, is_collective);
        if is_send {
            let handle = self.engine.send(
                owner,
                rank,
                envelope,
                buffer,
                allfold_transport::engine::Purpose::Any,
            );
            self.started(owner, handle);
        } else {
            let (kernel, size) =
                if is_collective { (add::<4> as _, 4) } else { (add::<1> as _, 1) };
            // SAFETY: `add` takes any bytes.
            let fold = unsafe {
                Sink::fold(buffer, Fold { kernel, operand: buffer, size, wire_size: size })
            };
            let ranks = if !is_collective && script.below(4) == 0 { &[0, 2][..] } else { &[rank] };
            let sink = if script.below(2) == 0 { Sink::copy(buffer) } else { fold };
            let (mut envelope, mut wanted) = (envelope, engine::Wanted::default());
            if !is_collective && script.below(4) == 0 {
                envelope.slot = Slot::tagged(group, None);
                wanted.fails_on_loss = script.below(2) == 0;
                if script.below(2) == 0 {
                    wanted.mode = engine::Mode::Truncate;
                }
            }
            let handle = self.engine.receive(owner, ranks, envelope, (sink, wanted));
            self.started(owner, Some(handle));
        }
    }

    /// Makes a transfer with a buffer of `len` zeros.
    pub fn begin(
        &mut self,
        group: GroupKey,
        len: usize,
        is_collective: bool,
    ) -> (Owner, UnboundBuffer) {
        let owner = Owner { token: self.transfers.len() as u64, group };
        let mut memory = [&[RETURNED; MARGIN][..], &vec![0; len], &[RETURNED; MARGIN]].concat();
        // SAFETY: the transfer keeps the memory for as long as the engine is used.
        let buffer = unsafe { UnboundBuffer::new(memory.as_mut_ptr().add(MARGIN), len) };
        self.transfers.push(Transfer {
            group,
            memory,
            is_collective,
            is_open: true,
            handle: engine::Transfer::ENDED,
        });
        (owner, buffer)
    }

    /// A transfer with no handle has finished already.
    pub fn started(&mut self, owner: Owner, handle: Option<engine::Transfer>) {
        match handle {
            Some(handle) => self.transfers[owner.token as usize].handle = handle,
            None => self.end(owner.token),
        }
    }

    fn end(&mut self, token: u64) {
        self.transfers[token as usize].end();
    }

    fn sweep(&mut self) {
        assert!((0..100_000).any(|_| !self.engine.sweep()), "it never runs out of work");
    }

    fn end_all(&mut self, key: GroupKey) {
        self.transfers
            .iter_mut()
            .filter(|it| it.is_open && it.group == key)
            .for_each(Transfer::end);
    }

    fn serve_surveys(&mut self) {
        while let Some(question) = self.engine.poll_question() {
            self.engine.answer(question, vec![1]);
        }
        self.surveys.retain(|&(id, survey)| {
            let Some(key) = self.engine.group_key(id) else { return false };
            let check = |answers: Option<engine::Answers>| {
                assert!(answers.unwrap_or_default().by_rank.keys().all(|&rank| rank < SIZE));
            };
            self.engine.poll_survey(key, survey, self.now).map(check).is_pending()
        });
    }

    pub fn take_events(&mut self) {
        self.serve_surveys();
        while let Some(event) = self.engine.poll_event() {
            match event {
                Event::Finished { token, rank, len } | Event::Received { token, rank, len, .. } => {
                    let transfer = &mut self.transfers[token as usize];
                    assert!(rank < SIZE && len + 2 * MARGIN <= transfer.memory.len());
                    transfer.end();
                }
                Event::Lost { token, .. }
                | Event::TooLong { token, .. }
                | Event::Gone { token }
                | Event::Freed { token, .. } => self.end(token),
                Event::GroupFailed(key) => self.end_all(key),
                Event::Shrunk(_) => {}
            }
        }
    }

    /// With every peer gone, no transfer may be left waiting.
    pub fn finish(mut self) {
        self.sweep();
        self.engine.hang_up();
        self.take_events();
        for Transfer { memory, is_open, .. } in &self.transfers {
            assert!(!is_open, "a transfer never ends");
            assert!(memory.iter().all(|&byte| byte == RETURNED), "it wrote where it may not");
        }
    }
}

unsafe fn add<const SIZE: usize>(
    into: *mut u8,
    operand: *const u8,
    arrived: *const u8,
    count: usize,
) {
    for at in 0..count * SIZE {
        // SAFETY: each of the three has `count` elements.
        unsafe { *into.add(at) = (*operand.add(at)).wrapping_add(*arrived.add(at)) };
    }
}
