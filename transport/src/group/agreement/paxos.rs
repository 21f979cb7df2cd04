//! Single-decree Paxos among the ranks of a failed group, to decide who survives.
//!
//! The lowest rank that is not lost leads. It gathers a promise from every rank that enters the
//! shrink in time. It proposes those ranks, less the fewest that leave no two cut off from each other,
//! and decides when they have accepted. A leader that dies or goes silent is replaced, and its
//! successor adopts what it may have decided. Both rounds need a majority of the ranks not known to
//! have exited, so the two sides of a partition cannot both decide.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::cover::cover;
use crate::frame::{Ballot, Decision, Promise, Proposal, RankSet, Vote};

/// How long a rank that is in the shrink may take to answer, and a lost one to be linked again.
pub(super) const GRACE: Duration = Duration::from_secs(2);
/// Stands in for no limit, without overflowing an `Instant`.
const FOR_EVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What one rank knows of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Present,
    /// It is lost, but only lately, or it answers through another rank.
    Unlinked,
    /// It is lost, and a dial is finding out whether it has exited.
    InDoubt,
    /// It is lost, and may be alive.
    CutOff,
    Exited,
}

impl Liveness {
    fn may_answer(self) -> bool {
        matches!(self, Self::Present | Self::Unlinked)
    }
}

/// The ranks that are lost, and may be alive.
fn cut_off(liveness: &[Liveness]) -> RankSet {
    let is_cut_off =
        |&rank: &usize| !matches!(liveness[rank], Liveness::Present | Liveness::Exited);
    (0..liveness.len()).filter(is_cut_off).collect()
}

/// The pairs of `voters` in which one has lost the other.
fn cuts(promises: &BTreeMap<usize, Promise>, voters: &RankSet) -> Vec<(usize, usize)> {
    let pairs = voters.iter().flat_map(|rank| {
        let lost = promises[&rank].cut_off.iter();
        let lost = lost.filter(move |&other| other != rank && voters.contains(other));
        lost.map(move |other| (rank.min(other), rank.max(other)))
    });
    pairs.collect::<BTreeSet<_>>().into_iter().collect()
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
    /// The time ran out, with no word from the leader.
    TimedOut {
        /// Its rank.
        leader: usize,
    },
}

/// Voters and ranks, less those that are known to have exited.
struct Count {
    answered: RankSet,
    possible: usize,
}

impl Count {
    fn new(voters: &RankSet, liveness: &[Liveness]) -> Self {
        let may_live = |&rank: &usize| liveness[rank] != Liveness::Exited;
        Self {
            answered: voters.iter().filter(may_live).collect(),
            possible: (0..liveness.len()).filter(may_live).count(),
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
        report: Report,
    },
    Gathering {
        until: Instant,
        promises: BTreeMap<usize, Promise>,
        /// All have answered, but some have lost each other. They may link again until then.
        relink_until: Option<Instant>,
    },
    Proposing {
        until: Instant,
        decision: Decision,
        asked: RankSet,
        accepted: RankSet,
    },
}

/// What a follower has told its leader of the ranks that it has lost.
#[derive(Debug, PartialEq, Eq)]
enum Report {
    Unwanted,
    Due,
    /// The promise is sent again whenever these change.
    Sent(RankSet),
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

    pub fn is_inside(&self) -> bool {
        self.outcome.is_none() && !matches!(self.role, Role::Outside)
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
            Some(patience) => self.follow(self.promised.leader, patience, Report::Due),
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
                if inside {
                    self.follow(from, patience, Report::Due)
                } else {
                    self.owed_promise = Some(patience)
                }
            }
            (Vote::Propose { proposal }, _) if inside => {
                self.promised = proposal.ballot;
                self.accepted = Some(proposal);
                self.votes.push((from, Vote::Accept { ballot: self.promised }));
                self.follow(from, GRACE, Report::Unwanted);
            }
            (Vote::Reject { ballot }, Role::Gathering { .. } | Role::Proposing { .. })
                if ballot > self.promised =>
            {
                self.promised = ballot;
                self.follow(ballot.leader, GRACE, Report::Unwanted);
            }
            (Vote::Promise { ballot, promise }, Role::Gathering { promises, .. })
                if ballot == self.promised =>
            {
                promises.insert(from, promise);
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
    pub fn advance(&mut self, now: Instant, liveness: &[Liveness]) -> Option<Instant> {
        let (own, end) = (self.own_promise(now, liveness), self.end()?);
        // Waiting helps while a rank may still answer, or while a dial could make a majority.
        let is_settled = |asked: &RankSet, heard: &RankSet| {
            asked.iter().all(|rank| heard.contains(rank) || !liveness[rank].may_answer())
                && (Count::new(heard, liveness).is_majority()
                    || !liveness.contains(&Liveness::InDoubt))
        };
        while self.outcome.is_none() {
            match &mut self.role {
                Role::Outside => break,
                &mut Role::Following { leader, .. } if end <= now => {
                    (self.role, self.outcome) = (Role::Outside, Some(Outcome::TimedOut { leader }));
                }
                Role::Following { leader, patience, until, report } => {
                    let sent = Report::Sent(own.cut_off.clone());
                    if *report != Report::Unwanted && *report != sent {
                        let (ballot, promise) = (self.promised, own.clone());
                        self.votes.push((*leader, Vote::Promise { ballot, promise }));
                        *report = sent;
                    }
                    let until = *until.get_or_insert(now + *patience);
                    let is_lost = !liveness[*leader].may_answer();
                    if !is_lost && now < until {
                        return Some(until.min(end));
                    }
                    if *leader == self.candidate {
                        self.candidate += if is_lost { 1 } else { self.stride };
                        self.stride *= if is_lost { 1 } else { 2 };
                    }
                    self.turn_to_candidate(now);
                }
                Role::Gathering { until, promises, relink_until } => {
                    promises.insert(self.me, own.clone());
                    // No rank that has promised is kept waiting past its own limit.
                    let patience = promises.values().map(|it| it.patience).min();
                    *until = (*until).min(now + patience.unwrap_or_default());
                    let may_answer = |&rank: &usize| liveness[rank].may_answer();
                    let heard = promises.keys().copied().filter(may_answer).collect();
                    let ready_at = if !is_settled(&(0..self.size).collect(), &heard) {
                        *relink_until = None;
                        *until
                    } else if cuts(promises, &heard).is_empty() {
                        now
                    } else {
                        (*until).min(*relink_until.get_or_insert(now + GRACE))
                    };
                    if now < ready_at {
                        return Some(ready_at);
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

    /// When a follower gives up. That leaves time to pass over silent leaders, and for both rounds.
    fn end(&self) -> Option<Instant> {
        Some(self.deadline? + GRACE * (3 + self.size.ilog2()))
    }

    fn patience(&self, now: Instant) -> Duration {
        self.deadline.map_or(GRACE, |deadline| deadline.saturating_duration_since(now).max(GRACE))
    }

    fn own_promise(&self, now: Instant, liveness: &[Liveness]) -> Promise {
        Promise {
            completed: self.completed,
            patience: self.patience(now),
            cut_off: cut_off(liveness),
            accepted: self.accepted.clone(),
        }
    }

    fn turn_to_candidate(&mut self, now: Instant) {
        let patience = self.patience(now);
        if self.candidate < self.me {
            let leader = self.candidate;
            self.votes.push((leader, Vote::Join));
            self.role = Role::Following { leader, patience, until: None, report: Report::Unwanted };
            return;
        }
        let ballot = Ballot { round: self.promised.round.saturating_add(1), leader: self.me };
        self.promised = ballot;
        self.tell((0..self.size).collect(), &Vote::Prepare { ballot, patience });
        self.role = Role::Gathering {
            until: now + patience,
            promises: BTreeMap::new(),
            relink_until: None,
        };
    }

    fn follow(&mut self, leader: usize, patience: Duration, report: Report) {
        let patience = patience.min(FOR_EVER) + GRACE;
        self.role = Role::Following { leader, patience, until: None, report };
    }

    fn propose(
        &mut self,
        promises: &BTreeMap<usize, Promise>,
        voters: RankSet,
        now: Instant,
        liveness: &[Liveness],
    ) {
        if !self.has_majority(&voters, liveness) {
            return;
        }
        let earlier = promises.values().filter_map(|promise| promise.accepted.as_ref());
        let decision = match earlier.max_by_key(|earlier| earlier.ballot) {
            Some(earlier) => earlier.decision.clone(),
            None => {
                let left_out = cover(&cuts(promises, &voters));
                let members: RankSet = voters.iter().filter(|&it| !left_out.contains(it)).collect();
                let completed = members.iter().map(|rank| promises[&rank].completed).min();
                Decision { members, completed: completed.unwrap_or(0) }
            }
        };
        let proposal = Proposal { ballot: self.promised, decision: decision.clone() };
        self.accepted = Some(proposal.clone());
        self.tell(voters.clone(), &Vote::Propose { proposal });
        self.role = Role::Proposing {
            until: now + GRACE,
            decision,
            asked: voters,
            accepted: [self.me].into_iter().collect(),
        };
    }

    /// Whether `voters` are enough. If not, the shrink is over for them all.
    fn has_majority(&mut self, voters: &RankSet, liveness: &[Liveness]) -> bool {
        let count = Count::new(voters, liveness);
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
