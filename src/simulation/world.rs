//! Runs the ranks, the network and the incident, one thing at a time.

use std::fmt;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use allfold_transport::{EndpointId, EndpointInfo};

use super::cut::Cut;
use super::dial::{Handshake, Step};
use super::network::{Event, NEVER, Shared};
use super::program::Phase;
use super::random::Random;
use super::rank::Rank;
use super::reset::Session;
use super::scenario::{Incident, LAST_CALL_AT, Moment, Scenario};
use super::window::Epoch;
use crate::execute::WindowMap;

/// No run that makes progress takes this long, or this many steps of one rank.
const HORIZON: Duration = Duration::from_secs(300);
const MOST_STEPS: usize = 200_000;

pub struct World<'a> {
    pub scenario: &'a Scenario,
    pub random: Random,
    pub network: Shared,
    pub endpoints: Vec<Arc<EndpointInfo>>,
    pub ranks: Vec<Rank>,
    /// By item, and then by rank in its group.
    pub windows: Vec<Vec<Arc<WindowMap>>>,
    /// Time zero, for the code that wants an `Instant`. Only differences from it matter.
    pub epoch: Instant,
    pub now: Duration,
    /// When the incident was last injected.
    pub injected: Option<Duration>,
    /// Rank 0 has told the newcomers of their group.
    pub has_admitted: bool,
    pub sessions: Vec<Session>,
    /// A connection has been made again after a reset.
    pub has_resumed: bool,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, mut random: Random) -> Self {
        let info = |(rank, host): (usize, &usize)| {
            let (id, host) = (EndpointId(random.next().into()), format!("host{host}"));
            let addresses = vec![SocketAddr::from(([127, 0, 0, 1], rank as u16))];
            Arc::new(EndpointInfo {
                id,
                host_id: host.clone(),
                host,
                pid: rank as u32,
                cores: Default::default(),
                addresses,
            })
        };
        let endpoints: Vec<_> = scenario.hosts.iter().enumerate().map(info).collect();
        let network = Shared::new(Random(random.next()), scenario.link_model);
        let rank = |(at, info)| {
            let network = network.clone();
            let dial = move |peer: Arc<EndpointInfo>| {
                let dial = Handshake { at, peer: peer.pid as usize, step: Step::Dial };
                network.lock().schedule_soon(Event::Handshake(dial));
            };
            Rank::new(info, scenario.link_model.budget, Box::new(dial))
        };
        let ranks = endpoints.iter().enumerate().map(rank).collect();
        let allocate = |item| Epoch::allocate(scenario, item, &mut random);
        let windows = (0..scenario.items.len()).map(allocate).collect();
        Self {
            scenario,
            random,
            network,
            endpoints,
            ranks,
            windows,
            epoch: Instant::now(),
            now: Duration::ZERO,
            injected: None,
            has_admitted: false,
            sessions: Vec::new(),
            has_resumed: false,
        }
    }

    /// Runs the world with `run`, and checks every outcome. Returns `None` if a check fails.
    pub fn check<T>(&mut self, run: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let checked = || {
            let result = run(self);
            self.check_outcomes();
            result
        };
        catch_unwind(AssertUnwindSafe(checked)).ok()
    }

    pub fn run(&mut self) {
        self.run_watching(|_| {});
    }

    /// Calls `watch` after each turn of a rank, and each event.
    pub fn run_watching(&mut self, mut watch: impl FnMut(&Self)) {
        for rank in &mut self.ranks {
            rank.due = self.random.micros(2000);
        }
        // A rank that is stopped for good never exits.
        while self.ranks.iter().any(|rank| rank.exited.is_none() && rank.stopped_until != NEVER) {
            let (due, me) =
                self.ranks.iter().map(Rank::next_turn).zip(0..).min().expect("there are ranks");
            let event = self.network.lock().advance(due);
            self.now = self.network.lock().now;
            assert!(self.now < HORIZON, "the job hangs");
            match event {
                None => self.take_turn(me),
                Some(Event::Arrival(pipe)) => self.handle_arrival(pipe),
                Some(Event::Room(rank)) => self.ranks[rank].wake(self.now, None),
                Some(Event::Handshake(handshake)) => self.shake_hands(handshake),
                Some(Event::Resumption(step)) => self.resume(step),
            }
            watch(self);
        }
    }

    fn handle_arrival(&mut self, index: usize) {
        let pipe = &mut self.network.lock().pipes[index];
        let rank = &mut self.ranks[pipe.reader];
        if let Some(&stream) = rank.streams.get(&index)
            && (std::mem::take(&mut pipe.reader_waits) || pipe.ends <= self.now)
        {
            rank.wake(self.now, Some(stream));
        }
    }

    fn take_turn(&mut self, me: usize) {
        assert!(self.ranks[me].steps < MOST_STEPS, "rank {me} spins");
        if self.ranks[me].steps == 0 {
            for (id, members) in (1..).zip(&self.scenario.groups) {
                self.join(me, id, members);
            }
            self.open_windows(me);
        }
        if self.scenario.resets.contains(&(me, self.ranks[me].steps)) {
            self.reset_connection(me);
        }
        self.inject(me);
        let limit = if self.ranks[me].exited.is_none() { self.follow_program(me) } else { NEVER };
        let rank = &mut self.ranks[me];
        if rank.exited.is_some() {
            return;
        }
        rank.drive(self.epoch, self.now, limit, &mut self.random);
    }

    /// Does to `me` what the incident asks for at this step.
    fn inject(&mut self, me: usize) {
        let rank = &mut self.ranks[me];
        let here = (me, rank.steps);
        let is_due = |Moment { rank: victim, wait, step }| {
            victim == me && rank.program.waits.get(wait).is_some_and(|it| it + step == rank.steps)
        };
        match self.scenario.incident {
            _ if self.scenario.late_crash.is_some_and(is_due) => self.crash(me),
            _ if self.scenario.late_cut.is_some_and(is_due) => self.begin_cut(),
            Incident::Crash(ref victims) if victims.contains(&here) => self.crash(me),
            Incident::Pause { rank: victim, step } if (victim, step) == here => {
                rank.stopped_until =
                    self.now + Duration::from_millis(self.random.within(1..=3000) as u64);
            }
            Incident::Abort { rank: victim, step }
                if (victim, step) == here && rank.program.phase == Phase::Working =>
            {
                if self.random.one_in(2) || !self.cancel_collective(me) {
                    let rank = &mut self.ranks[me];
                    rank.core.scheduler.abort(
                        &mut rank.core.engine,
                        rank.program.group(0).key,
                        "the incident says so".into(),
                    );
                }
            }
            Incident::Cut { step } if (0, step) == here => self.begin_cut(),
            Incident::Straggle { ref ranks, until, stopped: true, .. }
                if ranks.contains(&me) && self.now >= LAST_CALL_AT / 2 =>
            {
                return rank.stopped_until = until;
            }
            _ => return,
        }
        self.injected = Some(self.now);
    }

    fn begin_cut(&mut self) {
        self.network.lock().cut = self.scenario.cut.clone().map(|it| Cut { since: self.now, ..it });
    }

    /// The cut, if it has begun.
    pub fn cut(&self) -> Option<Cut> {
        self.network.lock().cut.clone()
    }

    fn crash(&mut self, me: usize) {
        self.ranks[me].crashed = true;
        let is_reset = self.random.one_in(2);
        self.exit(me, is_reset);
    }

    pub fn exit(&mut self, me: usize, is_reset: bool) {
        if is_reset {
            self.network.lock().reset_sockets(me);
        }
        self.ranks[me].exited = Some(self.now);
        self.ranks[me].core.engine.hang_up();
    }
}

/// All that happened, for whoever must understand a failure.
impl fmt::Display for World<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}\nat {:?}, injected at {:?}", self.scenario, self.now, self.injected)?;
        writeln!(f, "cut since {:?}", self.cut().map(|cut| cut.since))?;
        for (me, Rank { program, exited, crashed, .. }) in self.ranks.iter().enumerate() {
            writeln!(
                f,
                "rank {me}: {:?}, exited {exited:?}, crashed {crashed}\n  {:?}\n  {:?}",
                program.phase, program.shrinks, program.changes
            )?;
            for task in &program.tasks {
                let end = task
                    .ended
                    .as_ref()
                    .map(|(at, outcome)| (at, outcome.as_ref().map_err(ToString::to_string).err()));
                writeln!(
                    f,
                    "  group {} tag {} {:?} from {:?} to {end:?}",
                    task.group, task.tag, task.purpose, task.began
                )?;
            }
        }
        Ok(())
    }
}
