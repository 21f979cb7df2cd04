//! A latency-bandwidth model that times the real schedules of a whole group.
//!
//! Each host has one full-duplex link to a switch that never blocks, and each rank has one to its
//! host's memory. A message starts once both ends have posted it, queues at the link on each side,
//! and ends at both ends a latency after its last byte. Local steps are free.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use super::call::Call;
use crate::algorithm::{Plan, Step};

/// A kind of link.
#[derive(Clone, Copy)]
pub struct Link {
    pub latency_ns: u64,
    pub bytes_per_ns: f64,
}

const MEMORY: Link = Link { latency_ns: 300, bytes_per_ns: 8.0 };

impl Link {
    pub fn network(gigabits: f64) -> Self {
        Self { latency_ns: 30_000, bytes_per_ns: gigabits / 8.0 }
    }

    /// How long `bytes` occupy the link.
    pub fn busy_ns(self, bytes: usize) -> u64 {
        (bytes as f64 / self.bytes_per_ns) as u64
    }
}

/// One rank's steps in one segment.
struct Task {
    steps: std::vec::IntoIter<Step>,
    unmatched: usize,
    /// When the transfers matched so far will have ended.
    ready_at: u64,
}

struct Model<'a> {
    call: &'a Call,
    network: Link,
    /// By segment, then rank.
    tasks: HashMap<(usize, usize), Task>,
    events: BinaryHeap<Reverse<(u64, usize, usize)>>,
    /// The lengths posted by just one end, by segment, sender and receiver; and whether by the sender.
    posted: HashMap<(usize, usize, usize), (bool, VecDeque<usize>)>,
    /// When each link is next free, outwards and inwards: the ranks', then the hosts'.
    free_at: Vec<[u64; 2]>,
}

/// Nanoseconds until the last rank is done.
pub fn time_ns(call: &Call, plan: Plan, network: Link) -> u64 {
    time_at_depths_ns(call, plan, network, &vec![plan.depth; call.size()])
}

/// The same where each rank has its own depth. It panics if the ranks deadlock.
pub fn time_at_depths_ns(call: &Call, plan: Plan, network: Link, depths: &[usize]) -> u64 {
    let mut started: Vec<_> = depths.iter().map(|&depth| depth.min(plan.segments)).collect();
    let starts = (0..call.size())
        .flat_map(|rank| (0..started[rank]).map(move |segment| Reverse((0, segment, rank))));
    let mut model = Model {
        call,
        network,
        tasks: HashMap::new(),
        events: starts.collect(),
        posted: HashMap::new(),
        free_at: vec![[0; 2]; 2 * call.size()],
    };
    let mut end = 0;
    while let Some(Reverse((now, segment, rank))) = model.events.pop() {
        end = now;
        let task = model.tasks.entry((segment, rank)).or_insert_with(|| {
            let steps = call.schedule(plan, rank, segment).steps.into_iter();
            Task { steps, unmatched: 0, ready_at: 0 }
        });
        if task.steps.len() > 0 {
            model.run_to_wait(now, segment, rank);
        } else {
            model.tasks.remove(&(segment, rank));
            if started[rank] < plan.segments {
                model.events.push(Reverse((now, started[rank], rank)));
                started[rank] += 1;
            }
        }
    }
    assert!(model.tasks.is_empty(), "deadlock");
    end
}

impl Model<'_> {
    fn task(&mut self, segment: usize, rank: usize) -> &mut Task {
        self.tasks.get_mut(&(segment, rank)).unwrap()
    }

    fn run_to_wait(&mut self, now: u64, segment: usize, rank: usize) {
        // The wait itself counts as unmatched until it is reached.
        self.task(segment, rank).unmatched += 1;
        while let Some(step) =
            self.task(segment, rank).steps.next().filter(|step| *step != Step::Wait)
        {
            if let Step::Send { to, from } | Step::Exchange { peer: to, with: from, .. } = step {
                self.post(now, (segment, rank, to), true, from.len);
            }
            if let Step::Recv { from, into }
            | Step::RecvReduce { from, into, .. }
            | Step::RecvDecode { from, into, .. }
            | Step::Exchange { peer: from, into, .. } = step
            {
                self.post(now, (segment, from, rank), false, into.len);
            }
        }
        self.settle(segment, rank, now);
    }

    fn post(&mut self, now: u64, key: (usize, usize, usize), by_sender: bool, len: usize) {
        let (segment, from, to) = key;
        self.task(segment, if by_sender { from } else { to }).unmatched += 1;
        let (side, lengths) = self.posted.entry(key).or_insert((by_sender, VecDeque::new()));
        if *side == by_sender {
            return lengths.push_back(len);
        }
        assert_eq!(lengths.pop_front(), Some(len));
        if lengths.is_empty() {
            self.posted.remove(&key);
        }
        let end = self.transmit(now, from, to, len * self.call.element_bytes);
        self.settle(segment, from, end);
        self.settle(segment, to, end);
    }

    fn transmit(&mut self, now: u64, from: usize, to: usize, bytes: usize) -> u64 {
        let hosts = [from, to].map(|rank| self.call.size() + self.call.hosts.host_of[rank]);
        let (link, [out, into]) =
            if hosts[0] == hosts[1] { (MEMORY, [from, to]) } else { (self.network, hosts) };
        let leaves = now.max(self.free_at[out][0]);
        let enters = leaves.max(self.free_at[into][1]);
        self.free_at[out][0] = leaves + link.busy_ns(bytes);
        self.free_at[into][1] = enters + link.busy_ns(bytes);
        self.free_at[into][1] + link.latency_ns
    }

    fn settle(&mut self, segment: usize, rank: usize, end: u64) {
        let task = self.task(segment, rank);
        task.ready_at = task.ready_at.max(end);
        task.unmatched -= 1;
        if task.unmatched == 0 {
            let at = task.ready_at;
            self.events.push(Reverse((at, segment, rank)));
        }
    }
}
