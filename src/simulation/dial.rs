//! Plays the connector: dials that cross, break off, are refused or go unanswered.

use std::time::Duration;

use allfold_transport::engine::{Admission, Engine};
use allfold_transport::link::LinkKind;
use allfold_transport::{EndpointInfo, Loss};

use super::network::{Event, PEER_TIMEOUT};
use super::world::World;

/// Something that the connector of rank `at` learns about `peer`.
#[derive(Debug)]
pub struct Handshake {
    pub at: usize,
    pub peer: usize,
    pub step: Step,
}

#[derive(Debug)]
pub enum Step {
    Dial,
    /// It has the caller's generation.
    Called(u32),
    BrokenOff,
    Failed(Loss),
    /// The pipes of the streams that are left to attach, the next one last.
    Attach {
        pipes: Vec<usize>,
        first: bool,
    },
}

impl World<'_> {
    pub fn shake_hands(&mut self, Handshake { at, peer, step }: Handshake) {
        let (caller, callee) = if matches!(step, Step::Dial) { (at, peer) } else { (peer, at) };
        let now = self.now;
        let cut_for = self.cut().filter(|cut| cut.drops_dial(now, caller, callee));
        let cut_for = cut_for.map(|cut| cut.until() - now);
        let (id, address) = (self.endpoints[peer].id, self.endpoints[at].addresses[0]);
        let network = self.network.clone();
        let tell = |pause: Duration, at, peer, step| {
            let network = &mut *network.lock();
            let when = network.soon() + pause;
            network.schedule(when, Event::Handshake(Handshake { at, peer, step }));
        };
        match cut_for.filter(|_| matches!(step, Step::Dial | Step::Called(_))) {
            Some(wait) if wait < PEER_TIMEOUT => return tell(wait, caller, callee, Step::Dial),
            Some(_) => {
                let loss = Loss::Unreachable { address, error: "timed out".into() };
                return tell(PEER_TIMEOUT, caller, callee, Step::Failed(loss));
            }
            None => {}
        }
        let is_peer_gone = self.ranks[peer].exited.is_some();
        let rank = &mut self.ranks[at];
        if now < rank.stopped_until && rank.exited.is_none() {
            let later = Event::Handshake(Handshake { at, peer, step });
            return network.lock().schedule(rank.stopped_until, later);
        }
        let is_alive = rank.exited.is_none();
        let engine = &mut rank.core.engine;
        match step {
            Step::Dial if !is_alive || !engine.is_wanted(id) => return,
            // Only a dial that gets through has the chance to ask.
            Step::Dial if is_peer_gone => return tell(Duration::ZERO, peer, at, Step::Called(0)),
            Step::Dial => {
                engine.handle_dial_accepted(id);
                match engine.may_ask(id) {
                    Some(generation) => {
                        return tell(Duration::ZERO, peer, at, Step::Called(generation));
                    }
                    None => tell(Duration::from_millis(2), at, peer, Step::Dial),
                }
            }
            Step::Called(_) if !is_alive => {
                return tell(
                    Duration::ZERO,
                    peer,
                    at,
                    Step::Failed(Loss::Refused { address, error: "refused".into() }),
                );
            }
            Step::Called(generation) => match engine.admit(
                &EndpointInfo {
                    addresses: Vec::new(),
                    ..EndpointInfo::clone(&self.endpoints[peer])
                },
                generation,
            ) {
                Admission::Gone => tell(Duration::ZERO, peer, at, Step::Failed(Loss::Left)),
                Admission::Rejected => {
                    let loss = Loss::Unreachable { address, error: "given up".into() };
                    tell(Duration::ZERO, peer, at, Step::Failed(loss))
                }
                Admission::SimultaneousOpen => tell(Duration::from_millis(2), peer, at, Step::Dial),
                Admission::Welcome if is_peer_gone || self.random.one_in(8) => {
                    tell(Duration::ZERO, at, peer, Step::BrokenOff);
                    tell(Duration::ZERO, peer, at, Step::Dial);
                }
                Admission::Welcome => {
                    let is_near = self.scenario.shared_memory
                        && self.endpoints[at].host_id == self.endpoints[peer].host_id;
                    let (kind, streams) = if is_near {
                        (LinkKind::SharedMemory, 1)
                    } else {
                        (LinkKind::Tcp, self.scenario.link_model.streams)
                    };
                    let pipes: Vec<_> =
                        (0..streams).map(|_| network.lock().connect(peer, at, kind)).collect();
                    let twins = pipes.iter().map(|pipe| pipe ^ 1).collect();
                    tell(Duration::ZERO, peer, at, Step::Attach { pipes, first: true });
                    tell(Duration::ZERO, at, peer, Step::Attach { pipes: twins, first: true });
                }
            },
            Step::BrokenOff => engine.abandon(id),
            Step::Failed(loss) => engine.handle_dial_failure(id, loss),
            Step::Attach { mut pipes, first } => {
                let Some(pipe) = pipes.pop() else { return };
                let link = self.open_link(pipe);
                let rank = &mut self.ranks[at];
                let engine = &mut rank.core.engine;
                if let Some(link_id) = engine.link_id(id).filter(|_| is_alive) {
                    (if first { Engine::attach } else { Engine::attach_stream })(
                        engine, link_id, link,
                    );
                    rank.streams.insert(pipe, link_id);
                }
                tell(Duration::ZERO, at, peer, Step::Attach { pipes, first: false });
            }
        }
        self.ranks[at].wake(now, None);
    }
}
