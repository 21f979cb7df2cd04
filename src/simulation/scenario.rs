//! What a seed stands for: a program that all ranks follow, how the links behave, and what goes wrong.

use std::time::Duration;

use allfold_transport::engine::BUDGET;

use super::collective::{Collective, Kind};
use super::cut::Cut;
use super::network::{LinkModel, NEVER};
use super::random::Random;
use super::window::Epoch;
use crate::algorithm::Algorithm;

/// When the ranks make the call that stragglers miss. All earlier work is long over.
pub const LAST_CALL_AT: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct Scenario {
    pub link_model: LinkModel,
    /// Each rank's host.
    pub hosts: Vec<usize>,
    pub shared_memory: bool,
    pub algorithm: Option<Algorithm>,
    /// Each group's members. The first is the world, less any newcomers.
    pub groups: Vec<Vec<usize>>,
    /// Every rank takes its part of these in order, so the program cannot deadlock.
    pub items: Vec<Item>,
    /// How many requests a rank may have in flight before it starts another item.
    pub window: usize,
    pub incident: Incident,
    /// If set, ranks shrink the world with this limit after an error. Otherwise they leave.
    pub recovery: Option<Duration>,
    /// They wait for a cut to end before they shrink, if it will.
    pub is_patient: bool,
    /// They tell each shrink which ranks have crashed.
    pub names_the_dead: bool,
    /// At each of these steps of a rank, one of its connections is reset.
    pub resets: Vec<(usize, usize)>,
    pub cut: Option<Cut>,
    pub late_crash: Option<Moment>,
    /// When the cut begins, if the incident does not say.
    pub late_cut: Option<Moment>,
}

/// A `step` of a rank, counted from the start of one of the waits of its shrinks and grows.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub rank: usize,
    pub wait: usize,
    pub step: usize,
}

#[derive(Debug)]
pub struct Item {
    pub group: usize,
    pub tag: u32,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Collective(Collective),
    Conversation(Conversation),
    Epoch(Epoch),
}

/// Each of the `senders` sends `count` messages to `receiver`, of `len`, `len + 1`, ... elements.
#[derive(Debug)]
pub struct Conversation {
    pub senders: Vec<usize>,
    pub receiver: usize,
    pub count: usize,
    pub len: usize,
    /// Sends but the last may be given up, and so may receives, which are then tried again.
    pub may_cancel: bool,
}

#[derive(Debug)]
pub enum Incident {
    Healthy,
    /// A rank is stopped for a while at this step, which harms nobody.
    Pause {
        rank: usize,
        step: usize,
    },
    /// Each of these ranks dies at its step.
    Crash(Vec<(usize, usize)>),
    /// A rank closes its context instead of starting this item.
    Leave {
        rank: usize,
        item: usize,
    },
    /// A rank aborts the world, or cancels a collective, at this step.
    Abort {
        rank: usize,
        step: usize,
    },
    /// A rank makes another `call` in place of this item.
    Mismatch {
        rank: usize,
        item: usize,
        call: Collective,
    },
    /// These ranks are busy, or stopped, from before the last item `until` after its `limit`.
    Straggle {
        ranks: Vec<usize>,
        limit: Duration,
        until: Duration,
        stopped: bool,
    },
    /// The cut begins at this step of rank 0.
    Cut {
        step: usize,
    },
    /// After the items, the world grows by the ranks that are not in it.
    Grow,
}

impl Scenario {
    pub fn new(random: &mut Random) -> Self {
        let (most_ranks, scale) = match random.below(100) {
            0 => (3, 400_000),
            1..=3 => (4, 40_000),
            4..=9 => (13, 16),
            _ => (6, 200),
        };
        let size = random.within(2..=most_ranks);
        let link_model = LinkModel {
            capacity: (scale / 4).max(40) << random.below(10),
            latency: random.pick(&[5, 100, 1000]),
            stutter: random.pick(&[2, 8, 1000]),
            zero_copy_from: random.pick(&[1, 64, 4096, usize::MAX]),
            streams: random.pick(&[1, 1, 2, 3]),
            is_resumable: random.one_in(2),
            budget: random.pick(&[2000, 40_000, 4 * scale + 10_000, BUDGET, BUDGET]),
        };
        let host_count = random.pick(&[1, 2, 3, size]);
        let subgroups = (0..random.below(3)).map(|_| {
            let count = random.within(1..=size);
            random.ranks(count, size)
        });
        let groups = [(0..size).collect()].into_iter().chain(subgroups).collect();
        let algorithms: Vec<_> = Algorithm::all().collect();
        let mut scenario = Self {
            link_model,
            hosts: (0..size).map(|_| random.below(host_count)).collect(),
            shared_memory: random.one_in(2),
            algorithm: random.one_in(2).then(|| random.pick(&algorithms)),
            groups,
            items: Vec::new(),
            window: random.pick(&[1, 1, 2, 4, 16]),
            incident: Incident::Healthy,
            recovery: None,
            is_patient: false,
            names_the_dead: false,
            resets: Vec::new(),
            cut: None,
            late_crash: None,
            late_cut: None,
        };
        for _ in 0..random.within(1..=if scale > 200 { 3 } else { 10 }) {
            scenario.add_item(random, scale);
        }
        scenario.add_incident(random, scale);
        // A reset during an outage loses the peer, however short the outage.
        if link_model.is_resumable && !scenario.cut.as_ref().is_some_and(Cut::is_short) {
            let reset = |_| (random.below(size), random.below(20 * scenario.items.len()));
            scenario.resets = (0..scenario.items.len() % 4 * 3).map(reset).collect();
        }
        scenario
    }

    pub fn size(&self) -> usize {
        self.hosts.len()
    }

    fn add_item(&mut self, random: &mut Random, scale: usize) {
        let group = random.below(self.groups.len() + 1) % self.groups.len();
        let size = self.groups[group].len();
        let len = if random.one_in(2) { random.up_to(scale) } else { random.within(0..=scale) };
        if random.one_in(6) {
            let work = Work::Epoch(Epoch::new(random, size, len));
            return self.items.push(Item { group, tag: 0, work });
        } else if random.one_in(3) {
            let senders = random.pick(&[1, 1, size.min(3)]);
            let (senders, receiver) = (random.ranks(senders, size), random.below(size));
            let talk = Conversation {
                senders,
                receiver,
                count: random.within(1..=4),
                len,
                may_cancel: random.one_in(2),
            };
            return self.items.push(Item {
                group,
                tag: self.items.len() as u32,
                work: Work::Conversation(talk),
            });
        }
        let mut call = any_call(random, len, size);
        if random.one_in(30) {
            (call.kind, call.root) = (Kind::Broadcast, size);
        }
        self.items.push(Item {
            group,
            tag: random.pick(&[0, 0, 0, 7]),
            work: Work::Collective(call),
        });
    }

    fn add_to_world(&mut self, call: Collective) {
        self.items.push(Item { group: 0, tag: 0, work: Work::Collective(call) });
    }

    fn add_incident(&mut self, random: &mut Random, scale: usize) {
        let size = self.size();
        let (rank, step, count) =
            (random.below(size), random.below(12 * self.items.len()), random.within(1..=size - 1));
        let len = random.up_to(scale);
        let call = any_call(random, len, size);
        let mut limits = &[Duration::from_secs(3), NEVER][..];
        self.incident = match random.below(17) {
            0..=2 => return,
            3 => return self.incident = Incident::Pause { rank, step },
            4..=6 => {
                let victims = random.pick(&[1, 1, 1, count]);
                Incident::Crash(
                    random
                        .ranks(victims, size)
                        .into_iter()
                        .map(|rank| (rank, step + random.below(8)))
                        .collect(),
                )
            }
            7 if random.one_in(2) => Incident::Leave { rank, item: random.below(self.items.len()) },
            7 => Incident::Abort { rank, step },
            8 | 9 => {
                self.add_to_world(call);
                Incident::Mismatch {
                    rank,
                    item: self.items.len() - 1,
                    call: another_call(random, call, size),
                }
            }
            10 => {
                self.add_to_world(Collective {
                    kind: random.pick(&[Kind::Barrier, Kind::AllReduce, Kind::AllGather]),
                    len: len + 1,
                    ..call
                });
                let (limit, stopped) =
                    (Duration::from_millis(random.pick(&[100, 300, 2000])), random.one_in(2));
                let until =
                    LAST_CALL_AT + limit + Duration::from_millis(random.within(700..=9000) as u64);
                let until = if stopped && random.one_in(2) { NEVER } else { until };
                limits = &limits[..1];
                Incident::Straggle { ranks: random.ranks(count, size), limit, until, stopped }
            }
            11..=14 => {
                self.add_to_world(Collective { kind: Kind::AllToAll, len: 1, ..call });
                Incident::Cut { step }
            }
            _ => {
                self.hosts.extend((0..random.within(1..=3)).map(|_| random.below(size)));
                Incident::Grow
            }
        };
        if matches!(self.incident, Incident::Mismatch { .. })
            || !matches!(self.incident, Incident::Straggle { .. }) && random.one_in(2)
        {
            self.add_to_world(Collective { kind: Kind::Barrier, ..call });
        }
        let grows = matches!(self.incident, Incident::Grow);
        self.recovery = (grows || !random.one_in(3)).then(|| random.pick(limits));
        if self.recovery.is_some() {
            self.add_late_faults(random, grows);
        }
        if matches!(self.incident, Incident::Cut { .. }) || self.late_cut.is_some() {
            // Ranks of one host are never cut off from each other.
            self.hosts = (0..self.size()).collect();
            self.cut = Some(Cut::new(random, self.size()));
        }
    }

    fn add_late_faults(&mut self, random: &mut Random, grows: bool) {
        let (size, waits) = (self.size(), if grows { 8 } else { 2 });
        let moment = |random: &mut Random| Moment {
            rank: if random.one_in(2) { random.up_to(size - 1) } else { random.below(size) },
            wait: random.up_to(waits - 1).max(random.below(waits) * usize::from(grows)),
            step: 1 + random.up_to(30),
        };
        self.late_crash = random.one_in(if grows { 2 } else { 3 }).then(|| moment(random));
        let may_cut =
            matches!(self.incident, Incident::Grow | Incident::Crash(_) | Incident::Abort { .. });
        self.late_cut = (may_cut && random.one_in(3)).then(|| moment(random));
        (self.is_patient, self.names_the_dead) = (random.one_in(2), random.one_in(4));
    }
}

fn any_call(random: &mut Random, len: usize, size: usize) -> Collective {
    Collective {
        kind: random.pick(&Kind::ALL),
        len,
        root: random.below(size),
        maximum: random.one_in(4),
        salt: random.next(),
    }
}

/// A call that differs from `call` in one way that counts.
fn another_call(random: &mut Random, call: Collective, size: usize) -> Collective {
    use Kind::*;
    let call = Collective { salt: random.next(), ..call };
    match (random.below(5), call.kind) {
        (0, Broadcast | Reduce | Gather | Scatter) => {
            Collective { root: (call.root + 1) % size, ..call }
        }
        (1, Broadcast | Reduce | Gather | Scatter) => Collective { root: size, ..call },
        (0 | 1, AllReduce | AllReduceMany | ReduceScatter | Scan) => {
            Collective { maximum: !call.maximum, ..call }
        }
        (2, kind) if kind != Barrier => Collective { len: call.len * 2 + 2, ..call },
        (_, Broadcast | Gather | AllToAll | Barrier) => {
            Collective { kind: random.pick(&[Reduce, AllReduce, Scatter]), ..call }
        }
        _ => Collective { kind: random.pick(&[Broadcast, Gather, AllToAll, Barrier]), ..call },
    }
}
