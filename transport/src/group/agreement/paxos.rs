//! Single-decree Paxos among the ranks of a failed group, to decide who survives.
//!
//! The lowest rank that is not lost leads. It gathers a promise from every rank that enters the
//! shrink in time, proposes those ranks, and decides when they have accepted. A leader that dies or
//! goes silent is replaced, and its successor adopts what it may have decided. Both rounds need a
//! majority of the ranks not known to have exited, so the two sides of a partition cannot both decide.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::frame::{Ballot, Decision, Proposal, RankSet, Vote};

/// How long a rank that is in the shrink may take to answer.
const GRACE: Duration = Duration::from_secs(2);
/// Stands in for no limit, without overflowing an `Instant`.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What one rank knows of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Present,
    /// It is lost, and may be alive.
    CutOff,
    /// It is lost, and a probe is finding out whether it has exited.
    InDoubt,
    Exited,
}

/// How a shrink ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// There is a next group, with or without this rank.
    Decided(Decision),
    /// Too few ranks took part.
    NoMajority {
        /// Those that did.
        answered: Vec<usize>,
        /// How many are not known to have exited.
        possible: usize,
    },
}

/// Voters and ranks, less those that are known to have exited.
struct Count {
    answered: RankSet,
    possible: usize,
}

impl Count {
    fn new(voters: &RankSet, size: usize, liveness: &impl Fn(usize) -> Liveness) -> Self {
        let may_live = |&rank: &usize| liveness(rank) != Liveness::Exited;
        Self {
            answered: voters.iter().filter(may_live).collect(),
            possible: (0..size).filter(may_live).count(),
        }
    }

    fn is_majority(&self) -> bool {
        2 * self.answered.iter().count() > self.possible
    }
}

#[derive(Debug)]
enum Role {
    /// Has not entered the shrink, or has left it with no majority.
    Outside,
    /// Waits for `leader`. The time runs from the next `advance`, as a vote brings no clock.
    Following {
        leader: usize,
        patience: Duration,
        until: Option<Instant>,
    },
    Gathering {
        until: Instant,
        promises: BTreeMap<usize, (u64, Option<Proposal>)>,
    },
    Proposing {
        until: Instant,
        decision: Decision,
        asked: RankSet,
        accepted: RankSet,
    },
}

#[derive(Debug)]
pub(super) struct Paxos {
    me: usize,
    size: usize,
    role: Role,
    completed: u64,
    deadline: Option<Instant>,
    promised: Ballot,
    accepted: Option<Proposal>,
    /// The patience of a leader whose `Prepare` came before we entered.
    owed_promise: Option<Duration>,
    /// The lowest rank not yet given up as a leader.
    candidate: usize,
    /// How many candidates to skip when the next is silent. It doubles, to get past a lost half quickly.
    stride: usize,
    outcome: Option<Outcome>,
    /// The votes to send, each with its rank.
    votes: Vec<(usize, Vote)>,
}

impl Paxos {
    pub fn new(me: usize, size: usize) -> Self {
        Self {
            me,
            size,
            role: Role::Outside,
            completed: 0,
            deadline: None,
            promised: Ballot::default(),
            accepted: None,
            owed_promise: None,
            candidate: 0,
            stride: 1,
            outcome: None,
            votes: Vec::new(),
        }
    }

    pub fn decision(&self) -> Option<&Decision> {
        if let Some(Outcome::Decided(decision)) = &self.outcome { Some(decision) } else { None }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// Another rank knows the decision.
    pub fn learn(&mut self, decision: Decision) {
        self.outcome = Some(Outcome::Decided(decision));
    }

    pub fn take_votes(&mut self) -> Vec<(usize, Vote)> {
        std::mem::take(&mut self.votes)
    }

    /// Takes part, and waits `limit` for the others to.
    pub fn enter(&mut self, completed: u64, limit: Duration, now: Instant) {
        if self.decision().is_some() {
            return;
        }
        (self.completed, self.deadline, self.outcome) =
            (completed, Some(now + limit.min(FOR_EVER)), None);
        (self.candidate, self.stride) = (0, 1);
        match self.owed_promise.take() {
            Some(patience) => self.promise(patience),
            None => self.turn_to_candidate(now),
        }
    }

    pub fn handle(&mut self, from: usize, vote: Vote) {
        let inside = !matches!(self.role, Role::Outside);
        match (vote, &mut self.role) {
            (
                Vote::Prepare { ballot, .. } | Vote::Propose { proposal: Proposal { ballot, .. } },
                _,
            ) if ballot < self.promised => {
                self.votes.push((from, Vote::Reject { ballot: self.promised }));
            }
            (Vote::Prepare { ballot, patience }, _) => {
                self.promised = ballot;
                if inside { self.promise(patience) } else { self.owed_promise = Some(patience) }
            }
            (Vote::Propose { proposal }, _) if inside => {
                self.promised = proposal.ballot;
                self.accepted = Some(proposal);
                self.votes.push((from, Vote::Accept { ballot: self.promised }));
                self.follow(from, GRACE);
            }
            (Vote::Reject { ballot }, Role::Gathering { .. } | Role::Proposing { .. })
                if ballot > self.promised =>
            {
                self.promised = ballot;
                self.follow(ballot.leader, GRACE);
            }
            (Vote::Promise { ballot, completed, accepted }, Role::Gathering { promises, .. })
                if ballot == self.promised =>
            {
                promises.insert(from, (completed, accepted));
            }
            (Vote::Accept { ballot }, Role::Proposing { accepted, .. })
                if ballot == self.promised =>
            {
                accepted.insert(from);
            }
            (Vote::NoMajority { ballot, answered, possible }, Role::Following { .. })
                if ballot == self.promised =>
            {
                self.give_up(&answered, possible);
            }
            _ => {}
        }
    }

    /// Acts on the time and on who is lost, and says when to come back.
    pub fn advance(
        &mut self,
        now: Instant,
        liveness: &impl Fn(usize) -> Liveness,
    ) -> Option<Instant> {
        while self.outcome.is_none() {
            let size = self.size;
            // Waiting helps while a rank may still answer, or while an exit could make a majority.
            let is_settled = |asked: &RankSet, heard: &RankSet| {
                let is_in_doubt = |rank| liveness(rank) == Liveness::InDoubt;
                asked.iter().all(|rank| heard.contains(rank) || liveness(rank) != Liveness::Present)
                    && (Count::new(heard, size, liveness).is_majority()
                        || !(0..size).any(is_in_doubt))
            };
            match &mut self.role {
                Role::Outside => break,
                Role::Following { leader, patience, until } => {
                    let until = *until.get_or_insert(now + *patience);
                    let is_lost = liveness(*leader) != Liveness::Present;
                    if !is_lost && now < until {
                        return Some(until);
                    }
                    if *leader == self.candidate {
                        self.candidate += if is_lost { 1 } else { self.stride };
                        self.stride *= if is_lost { 1 } else { 2 };
                    }
                    self.turn_to_candidate(now);
                }
                Role::Gathering { until, promises } => {
                    let is_present = |&rank: &usize| liveness(rank) == Liveness::Present;
                    let heard = promises.keys().copied().filter(is_present).collect();
                    if now < *until && !is_settled(&(0..size).collect(), &heard) {
                        return Some(*until);
                    }
                    let promises = std::mem::take(promises);
                    self.propose(&promises, heard, now, liveness);
                }
                Role::Proposing { until, decision, asked, accepted } => {
                    if now < *until && !is_settled(asked, accepted) {
                        return Some(*until);
                    }
                    let (decision, accepted) = (decision.clone(), accepted.clone());
                    if self.has_majority(&accepted, liveness) {
                        self.outcome = Some(Outcome::Decided(decision));
                    }
                }
            }
        }
        None
    }

    fn turn_to_candidate(&mut self, now: Instant) {
        let remaining = self
            .deadline
            .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(now));
        if self.candidate < self.me {
            self.votes.push((self.candidate, Vote::Join));
            self.role = Role::Following {
                leader: self.candidate,
                patience: remaining.max(GRACE),
                until: None,
            };
            return;
        }
        let (ballot, patience) = (
            Ballot { round: self.promised.round.saturating_add(1), leader: self.me },
            remaining.max(GRACE),
        );
        self.promised = ballot;
        self.tell((0..self.size).collect(), &Vote::Prepare { ballot, patience });
        let promises = BTreeMap::from([(self.me, (self.completed, self.accepted.clone()))]);
        self.role = Role::Gathering { until: now + patience, promises };
    }

    fn promise(&mut self, patience: Duration) {
        let (ballot, completed, accepted) = (self.promised, self.completed, self.accepted.clone());
        self.votes.push((ballot.leader, Vote::Promise { ballot, completed, accepted }));
        self.follow(ballot.leader, patience);
    }

    fn follow(&mut self, leader: usize, patience: Duration) {
        self.role =
            Role::Following { leader, patience: patience.min(FOR_EVER) + GRACE, until: None };
    }

    fn propose(
        &mut self,
        promises: &BTreeMap<usize, (u64, Option<Proposal>)>,
        members: RankSet,
        now: Instant,
        liveness: &impl Fn(usize) -> Liveness,
    ) {
        if !self.has_majority(&members, liveness) {
            return;
        }
        let earlier = promises
            .values()
            .filter_map(|(_, accepted)| accepted.as_ref())
            .max_by_key(|earlier| earlier.ballot);
        let completed = members.iter().map(|rank| promises[&rank].0).min().unwrap_or(0);
        let decision = earlier
            .map_or(Decision { members: members.clone(), completed }, |earlier| {
                earlier.decision.clone()
            });
        let proposal = Proposal { ballot: self.promised, decision: decision.clone() };
        self.accepted = Some(proposal.clone());
        self.tell(members.clone(), &Vote::Propose { proposal });
        self.role = Role::Proposing {
            until: now + GRACE,
            decision,
            asked: members,
            accepted: [self.me].into_iter().collect(),
        };
    }

    /// Whether `voters` are enough. If not, the shrink is over for them all.
    fn has_majority(&mut self, voters: &RankSet, liveness: &impl Fn(usize) -> Liveness) -> bool {
        let count = Count::new(voters, self.size, liveness);
        let (enough, Count { answered, possible }) = (count.is_majority(), count);
        if !enough {
            self.tell(
                answered.clone(),
                &Vote::NoMajority { ballot: self.promised, answered: answered.clone(), possible },
            );
            self.give_up(&answered, possible);
        }
        enough
    }

    fn give_up(&mut self, answered: &RankSet, possible: usize) {
        self.role = Role::Outside;
        self.outcome = Some(Outcome::NoMajority { answered: answered.iter().collect(), possible });
    }

    fn tell(&mut self, ranks: RankSet, vote: &Vote) {
        self.votes
            .extend(ranks.iter().filter(|&rank| rank != self.me).map(|rank| (rank, vote.clone())));
    }
}
