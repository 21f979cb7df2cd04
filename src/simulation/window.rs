//! One-sided traffic: origins put and get, then signal, and the target frees its part at once.

use std::sync::Arc;

use allfold_transport::{Extent, Region, Regions, SignalAdd};

use super::collective::pattern;
use super::random::Random;
use super::rank::Rank;
use super::scenario::{Incident, Scenario, Work};
use super::task::{Purpose, Task};
use super::world::World;
use crate::DType;
use crate::execute::{Access, Call, CallOptions, Direct, WindowMap};

/// Each of the `origins` has `count` slots of `len` elements in the part of `target`.
#[derive(Debug)]
pub struct Epoch {
    pub origins: Vec<usize>,
    pub target: usize,
    pub count: usize,
    pub len: usize,
    /// Puts and gets in odd slots may be given up.
    pub may_cancel: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Put {
        slot: usize,
    },
    Get {
        slot: usize,
    },
    /// Fills slot 0, once the gets have ended.
    PutSignal,
    Flush,
    /// For one origin, by its place among them, or for all.
    Wait(Option<usize>),
}

impl Epoch {
    pub fn new(random: &mut Random, size: usize, len: usize) -> Self {
        let origins = random.pick(&[1, 1, size.min(3)]);
        Self {
            origins: random.ranks(origins, size),
            target: random.below(size),
            count: random.within(2..=5),
            // Sometimes past what is copied into a batch.
            len: len + random.pick(&[0, 0, 1030]),
            may_cancel: random.one_in(2),
        }
    }

    fn offset(&self, place: usize, slot: usize) -> usize {
        (place * self.count + slot) * self.len
    }

    fn contents(&self, place: usize, slot: usize) -> Vec<i32> {
        pattern(slot as u64, place, self.len)
    }

    fn is_certain(&self, slot: usize) -> bool {
        !self.may_cancel || slot.is_multiple_of(2)
    }

    /// Each member's map. Where it can share the target's memory, it usually does.
    pub fn allocate(scenario: &Scenario, item: usize, random: &mut Random) -> Vec<Arc<WindowMap>> {
        let Work::Epoch(epoch) = &scenario.items[item].work else { return Vec::new() };
        let members = &scenario.groups[scenario.items[item].group];
        let mut extents = vec![Extent { bytes: 0, signals: 0 }; members.len()];
        let extent = Extent { bytes: 4 * epoch.offset(epoch.origins.len(), 0), signals: 3 };
        extents[epoch.target] = extent;
        let (_region, invitation) = Region::shared(extent).unwrap();
        let host = |rank: usize| scenario.hosts[members[rank]];
        let mut map = |rank: usize| {
            let mut regions: Vec<_> = members.iter().map(|_| None).collect();
            regions[rank] = Region::private(extents[rank]).ok();
            let is_near = scenario.shared_memory && host(rank) == host(epoch.target);
            if rank == epoch.target || is_near && !random.one_in(4) {
                regions[epoch.target] = Some(Region::open(&invitation.handle(), extent).unwrap());
            }
            let (extents, regions) =
                (extents.clone(), Arc::new(Regions::new(regions.into(), rank)));
            WindowMap { id: item as u64, dtype: DType::I32, rank, extents, regions }
        };
        (0..members.len()).map(|rank| Arc::new(map(rank))).collect()
    }
}

impl Rank {
    /// Whether the call is an access that needed no request, as a context would find.
    pub fn access_directly(&mut self, options: CallOptions, call: &Call<'_>) -> bool {
        let Call::Access(map, access) = call else { return false };
        match map.attempt(access) {
            Direct::Done => {}
            Direct::Notify(rank) => self.core.engine.notify_signal(options.key, rank),
            Direct::Declined => return false,
        }
        true
    }
}

impl<'a> World<'a> {
    fn epoch(&self, item: usize) -> &'a Epoch {
        let Work::Epoch(epoch) = &self.scenario.items[item].work else { unreachable!() };
        epoch
    }

    pub fn window(&self, me: usize, item: usize) -> Option<Arc<WindowMap>> {
        let membership = self.ranks[me].program.groups[self.scenario.items[item].group].as_ref()?;
        self.windows[item].get(membership.group.rank).cloned()
    }

    /// Where `me` stands among the origins.
    fn place(&self, me: usize, item: usize) -> Option<usize> {
        let own = self.window(me, item)?.rank;
        self.epoch(item).origins.iter().position(|&origin| origin == own)
    }

    /// A wait on several ranks outlasts one that leaves. So where one may, each has its own signal.
    fn shares_signal(&self) -> bool {
        matches!(self.scenario.incident, Incident::Healthy)
    }

    pub fn open_windows(&mut self, me: usize) {
        for (item, entry) in self.scenario.items.iter().enumerate() {
            if let Some(map) = self.window(me, item) {
                let rank = &mut self.ranks[me];
                let key = rank.program.group(entry.group).key;
                rank.core.engine.open_window(key, map.id, map.regions.clone());
            }
        }
    }

    pub fn start_epoch(&mut self, me: usize, item: usize) {
        let epoch = self.epoch(item);
        let is_target = self.window(me, item).is_some_and(|map| map.rank == epoch.target);
        let mut steps = Vec::new();
        if self.place(me, item).is_some() {
            steps
                .extend((1..epoch.count).flat_map(|slot| [Step::Put { slot }, Step::Get { slot }]));
        }
        if is_target && self.shares_signal() {
            steps.push(Step::Wait(None));
        } else if is_target {
            steps.extend((0..epoch.origins.len()).map(|place| Step::Wait(Some(place))));
        }
        steps.into_iter().for_each(|step| self.start_step(me, item, step));
    }

    fn start_step(&mut self, me: usize, item: usize, step: Step) {
        let (epoch, place) = (self.epoch(item), self.place(me, item).unwrap_or(0));
        let (input, output, slot) = match step {
            Step::Put { slot } => (epoch.contents(place, slot), Vec::new(), slot),
            Step::Get { slot } => (Vec::new(), vec![0; epoch.len], slot),
            Step::PutSignal => (epoch.contents(place, 0), Vec::new(), 0),
            Step::Flush | Step::Wait(_) => (Vec::new(), Vec::new(), 0),
        };
        let group = self.scenario.items[item].group;
        let task = Task::new(group, 0, Purpose::Access { item, step }, input, output);
        let task = if epoch.is_certain(slot) { task } else { self.maybe_cancel(task) };
        self.start(me, task);
    }

    pub fn describe_access<'b>(
        &self,
        me: usize,
        (item, step): (usize, Step),
        input: &'b [i32],
        output: &'b mut [i32],
    ) -> Access<'b>
    where
        'a: 'b,
    {
        let (epoch, place) = (self.epoch(item), self.place(me, item).unwrap_or(0));
        let (data, to, from) = (Some(input.into()), epoch.target, &epoch.origins[..]);
        match step {
            Step::Put { slot } => {
                Access::Put { data, to, offset: epoch.offset(place, slot), add: None }
            }
            Step::Get { slot } => {
                Access::Get { data: output.into(), from: to, offset: epoch.offset(place, slot) }
            }
            Step::PutSignal => {
                let add =
                    SignalAdd { signal: if self.shares_signal() { 0 } else { place }, amount: 1 };
                Access::Put { data, to, offset: epoch.offset(place, 0), add: Some(add) }
            }
            Step::Flush => Access::Flush,
            Step::Wait(None) => Access::Wait { signal: 0, threshold: from.len() as u64, from },
            Step::Wait(Some(signal)) => {
                Access::Wait { signal, threshold: 1, from: &from[signal..=signal] }
            }
        }
    }

    /// Checks what a step that has succeeded promises.
    pub fn check_step(&self, me: usize, (item, step): (usize, Step), output: &[i32]) {
        let (epoch, own) = (self.epoch(item), self.place(me, item).unwrap_or(0));
        let places = match step {
            Step::Get { slot } if epoch.is_certain(slot) => {
                return assert!(
                    output == epoch.contents(own, slot),
                    "rank {me} got the wrong bytes"
                );
            }
            Step::Put { .. } | Step::Get { .. } | Step::PutSignal => return,
            Step::Flush => own..own + 1,
            Step::Wait(Some(place)) => place..place + 1,
            Step::Wait(None) => 0..epoch.origins.len(),
        };
        let regions = &self.windows[item][epoch.target].regions;
        let (region, mut landed) = (regions.mapped(epoch.target).unwrap(), vec![0; epoch.len]);
        // A put that has reported its failure is not owed.
        let has_failed = |slot: usize| {
            self.ranks[me].program.tasks.iter().any(|task| match (&task.purpose, &task.ended) {
                (&Purpose::Access { item: of, step: put }, Some((_, Err(_)))) if of == item => {
                    matches!((put, slot), (Step::PutSignal, 0))
                        || matches!(put, Step::Put { slot: its } if its == slot)
                }
                _ => false,
            })
        };
        let is_owed = |&slot: &usize| {
            epoch.is_certain(slot) && !(matches!(step, Step::Flush) && has_failed(slot))
        };
        for place in places {
            for slot in (0..epoch.count).filter(is_owed) {
                let offset = 4 * epoch.offset(place, slot);
                // SAFETY: `landed` has so many bytes.
                unsafe { region.read(offset, landed.as_mut_ptr().cast(), 4 * epoch.len) };
                assert!(
                    landed == epoch.contents(place, slot),
                    "a put had not landed at rank {me}'s {step:?}"
                );
            }
        }
    }

    /// Does what was waiting for the step that has just ended.
    pub fn continue_epoch(&mut self, me: usize, item: usize, step: Step) {
        let (epoch, tasks) = (self.epoch(item), &self.ranks[me].program.tasks);
        let ended = |wanted: fn(&Step) -> bool| {
            let is_wanted = |task: &&Task| matches!(&task.purpose, Purpose::Access { item: of, step } if *of == item && wanted(step));
            tasks.iter().filter(is_wanted).filter(|task| task.ended.is_some()).count()
        };
        let gets = ended(|step| matches!(step, Step::Get { .. }));
        let waits = ended(|step| matches!(step, Step::Wait(_)));
        let is_last_wait = self.shares_signal() || waits == epoch.origins.len();
        match step {
            Step::Get { .. } if gets + 1 == epoch.count => {
                self.start_step(me, item, Step::PutSignal);
                self.start_step(me, item, Step::Flush);
            }
            // A target that is an origin too may still have its own flush to make.
            Step::Wait(_) if is_last_wait && self.place(me, item).is_none() => {
                self.ranks[me].core.engine.close_window(item as u64);
            }
            _ => {}
        }
    }
}
