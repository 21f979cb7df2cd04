//! Resets connections, and plays the connector that makes them again for the real resumable link.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allfold_transport::link::{Link, LinkKind, Redial, Resumable};

use super::link::End;
use super::network::{Event, Shared};
use super::world::World;

/// How long the connector tries before it gives the peer up.
const PROMPTLY: Duration = Duration::from_millis(700);

/// An end that has missed a reset gets another when it sends again.
const RETRANSMISSION: Duration = Duration::from_millis(200);

/// The series of connections of one resumable link.
pub struct Session {
    /// The first connection's pipe that the caller reads. The callee reads its twin.
    first: usize,
    /// Likewise for the latest connection. `None` once there will be no other.
    latest: Option<usize>,
    /// The caller's, and the callee's.
    mailboxes: [Arc<Mutex<Mailbox>>; 2],
}

#[derive(Default)]
struct Mailbox {
    /// A new connection and its pipe, or the news that there will be none.
    news: Option<Option<(usize, End)>>,
    is_dropped: bool,
}

fn lock(mailbox: &Mutex<Mailbox>) -> MutexGuard<'_, Mailbox> {
    mailbox.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub enum Resumption {
    /// One end has seen the connection with this pipe end.
    Ended { session: usize, pipe: usize },
    /// The connector of one end has its result.
    Result { session: usize, side: usize, pipe: Option<usize> },
}

struct Connector {
    network: Shared,
    session: usize,
    pipe: usize,
    mailbox: Arc<Mutex<Mailbox>>,
}

impl Redial for Connector {
    fn begin(&mut self) {
        let ended = Resumption::Ended { session: self.session, pipe: self.pipe & !1 };
        self.network.lock().schedule_soon(Event::Resumption(ended));
    }

    fn poll(&mut self) -> Option<Option<Box<dyn Link>>> {
        let Some((pipe, end)) = lock(&self.mailbox).news.take()? else { return Some(None) };
        self.pipe = pipe;
        Some(Some(Box::new(end)))
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        *lock(&self.mailbox) = Mailbox { news: None, is_dropped: true };
    }
}

impl World<'_> {
    /// The link that reads a new `pipe`.
    pub fn open_link(&mut self, pipe: usize) -> Box<dyn Link> {
        let end = Box::new(End::new(&self.network, pipe));
        if !self.scenario.link_model.is_resumable || end.capabilities().kind != LinkKind::Tcp {
            return end;
        }
        let first = pipe & !1;
        let session = self.sessions.iter().position(|it| it.first == first).unwrap_or_else(|| {
            self.sessions.push(Session {
                first,
                latest: Some(first),
                mailboxes: Default::default(),
            });
            self.sessions.len() - 1
        });
        let mailbox = self.sessions[session].mailboxes[pipe & 1].clone();
        let connector = Connector { network: self.network.clone(), session, pipe, mailbox };
        Box::new(Resumable::new(end, Box::new(connector)))
    }

    /// Resets a connection of `me`. Its bytes in flight are lost, and one end may learn of it late.
    pub fn reset_connection(&mut self, me: usize) {
        let network = &mut *self.network.lock();
        let is_open = |it: &&Session| {
            let is_attached = |side: usize| Arc::strong_count(&it.mailboxes[side]) > 1;
            let ends = [0, 1].map(|side| network.pipes[it.first + side].reader);
            ends.contains(&me) && is_attached(0) && is_attached(1)
        };
        let open: Vec<_> =
            self.sessions.iter().filter(is_open).filter_map(|it| it.latest).collect();
        if open.is_empty() {
            return;
        }
        let told = self.random.pick(&open) + self.random.below(2);
        let delay = self.random.pick(&[Duration::ZERO, RETRANSMISSION]);
        for (pipe, ends) in [(told, self.now), (told ^ 1, self.now + delay)] {
            network.schedule(ends, Event::Arrival(pipe));
            let pipe = &mut network.pipes[pipe];
            pipe.sent.retain(|&(at, _)| at <= self.now);
            (pipe.is_reset, pipe.ends) = (true, pipe.ends.min(ends));
        }
    }

    pub fn resume(&mut self, step: Resumption) {
        match step {
            Resumption::Ended { session, pipe } => self.reconnect(session, pipe),
            Resumption::Result { session, side, pipe } => {
                let Session { first, latest, ref mailboxes } = self.sessions[session];
                let news = pipe.map(|pipe| (pipe + side, End::new(&self.network, pipe + side)));
                let reader = self.network.lock().pipes[first + side].reader;
                let (rank, mut mailbox) = (&mut self.ranks[reader], lock(&mailboxes[side]));
                // A later result may have overtaken this one.
                if pipe == latest && !mailbox.is_dropped {
                    mailbox.news = Some(news);
                    let link = rank.streams[&(first + side)];
                    rank.streams.extend(pipe.map(|pipe| (pipe + side, link)));
                    rank.wake(self.now, Some(link));
                }
            }
        }
    }

    fn reconnect(&mut self, session: usize, ended: usize) {
        let Session { first, latest, mailboxes } = &mut self.sessions[session];
        if *latest != Some(ended) {
            return;
        }
        let network = &mut *self.network.lock();
        let [caller, callee] = [0, 1].map(|side| network.pipes[*first + side].reader);
        let is_cut = network.cut.as_ref().is_some_and(|it| it.drops_dial(self.now, caller, callee));
        let is_dropped = mailboxes.iter().any(|it| lock(it).is_dropped);
        *latest = (!is_cut && !is_dropped).then(|| network.connect(caller, callee, LinkKind::Tcp));
        self.has_resumed |= latest.is_some();
        for side in [0, 1] {
            let at = network.soon() + if is_cut { PROMPTLY } else { Duration::ZERO };
            // With no new connection, an end reads the old one to its end.
            let at = if latest.is_some() { at } else { at.max(network.pipes[ended + side].ends) };
            let result = Resumption::Result { session, side, pipe: *latest };
            network.schedule(at, Event::Resumption(result));
        }
    }
}
