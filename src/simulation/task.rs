//! A request and its buffers, which are checked, and then overwritten, the moment that it ends.

use std::time::Duration;

use super::collective::{Collective, pattern};
use super::network::NEVER;
use super::scenario::{Conversation, Incident, Work};
use super::window::Step;
use super::world::World;
use crate::execute::{Call, CallOptions, Filter, Outgoing, RequestId, Target};
use crate::{Error, Received};

/// Fills a buffer that its caller has back.
const REUSED: i32 = 0x5a5a_5a5a;

pub struct Task {
    /// An index into the rank's groups.
    pub group: usize,
    pub tag: u32,
    pub purpose: Purpose,
    pub began: Duration,
    pub limit: Duration,
    pub cancel_at: Duration,
    pub ended: Option<(Duration, Result<Received, Error>)>,
    id: Option<RequestId>,
    input: Vec<i32>,
    pub output: Vec<i32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Collective(Collective),
    Send { item: usize, number: usize },
    Receive { item: usize },
    Access { item: usize, step: Step },
}

impl Task {
    pub fn new(
        group: usize,
        tag: u32,
        purpose: Purpose,
        input: Vec<i32>,
        output: Vec<i32>,
    ) -> Self {
        Self {
            group,
            tag,
            purpose,
            began: NEVER,
            limit: NEVER,
            cancel_at: NEVER,
            ended: None,
            id: None,
            input,
            output,
        }
    }

    /// Whether its buffers have stayed as their owner left them.
    pub fn is_untouched(&self) -> bool {
        self.ended.is_none()
            || self.input.iter().chain(&self.output).all(|&element| element == REUSED)
    }

    /// Whether `error` is one that the program asked for, and carries on from.
    pub fn invited(&self, error: &Error, size: usize) -> bool {
        match (self.purpose, error) {
            (Purpose::Collective(call), Error::Refused { .. }) => call.root == size,
            (Purpose::Collective(_), _) => false,
            (_, Error::Cancelled { .. }) => self.cancel_at != NEVER,
            (_, Error::TimedOut { operation, .. }) => {
                operation.sequence.is_none() && self.limit != NEVER
            }
            (_, &Error::TooLong { length, capacity, .. }) => {
                capacity == 4 * self.output.len() && length > capacity
            }
            _ => false,
        }
    }
}

fn message(item: usize, talk: &Conversation, sender: usize, number: usize) -> Vec<i32> {
    pattern((item * 16 + number) as u64, sender, talk.len + number)
}

impl<'a> World<'a> {
    pub fn conversation(&self, item: usize) -> &'a Conversation {
        let Work::Conversation(talk) = &self.scenario.items[item].work else { unreachable!() };
        talk
    }

    pub fn start_collective(
        &mut self,
        me: usize,
        group: usize,
        tag: u32,
        limit: Duration,
        call: Collective,
    ) {
        let facts = &self.ranks[me].program.group(group).group;
        let (input, output) =
            (call.input(facts.rank, facts.size()), call.blank_output(facts.rank, facts.size()));
        self.start(
            me,
            Task { limit, ..Task::new(group, tag, Purpose::Collective(call), input, output) },
        );
    }

    pub fn start_conversation(&mut self, me: usize, item: usize) {
        let (talk, group) = (self.conversation(item), self.scenario.items[item].group);
        let own = self.ranks[me].program.group(group).group.rank;
        for number in (0..talk.count).filter(|_| talk.senders.contains(&own)) {
            let task = Task::new(
                group,
                item as u32,
                Purpose::Send { item, number },
                message(item, talk, own, number),
                Vec::new(),
            );
            let task = if talk.may_cancel && number + 1 < talk.count {
                self.maybe_cancel(task)
            } else {
                task
            };
            self.start(me, task);
        }
        let receives = if self.receives_singly(talk) { 1 } else { talk.count * talk.senders.len() };
        for _ in (0..receives).filter(|_| talk.receiver == own) {
            self.start_receive(me, item);
        }
    }

    /// A receive from several ranks fails only once all are lost. So where one may be, each receive
    /// names just those that have more to say.
    fn receives_singly(&self, talk: &Conversation) -> bool {
        talk.may_cancel
            || talk.senders.len() > 1 && !matches!(self.scenario.incident, Incident::Healthy)
    }

    fn awaited(&self, me: usize, item: usize) -> Vec<usize> {
        let talk = self.conversation(item);
        let has_more =
            |&sender: &usize| self.heard(me, item, sender).last() != Some(&(talk.count - 1));
        talk.senders.iter().copied().filter(has_more).collect()
    }

    fn start_receive(&mut self, me: usize, item: usize) {
        let (talk, group) = (self.conversation(item), self.scenario.items[item].group);
        let room = if talk.may_cancel && self.random.one_in(6) {
            talk.len / 2
        } else {
            talk.len + talk.count
        };
        let task = Task::new(
            group,
            item as u32,
            Purpose::Receive { item },
            Vec::new(),
            vec![REUSED; room],
        );
        let task = if talk.may_cancel { self.maybe_cancel(task) } else { task };
        self.start(me, task);
    }

    pub fn maybe_cancel(&mut self, task: Task) -> Task {
        let patience = self.random.micros(20 * self.scenario.link_model.latency);
        match self.random.below(3) {
            0 => Task { cancel_at: self.now + patience, ..task },
            1 => Task { limit: patience, ..task },
            _ => task,
        }
    }

    pub fn start(&mut self, me: usize, mut task: Task) {
        let buffers = [&task.input, &task.output].map(|buffer| buffer.as_ptr_range());
        self.network
            .lock()
            .caller_buffers
            .extend(buffers.map(|buffer| buffer.start as usize..buffer.end as usize));
        let membership = self.ranks[me].program.group(task.group);
        let (key, tag, input, output) =
            (membership.key, task.tag, &task.input[..], &mut task.output[..]);
        let window;
        let call = match task.purpose {
            Purpose::Collective(call) => call.describe(&membership.group, input, output),
            Purpose::Send { item, .. } => {
                let to = self.conversation(item).receiver;
                Call::Send(Outgoing { tensor: input.into(), to, tag, is_synchronous: false })
            }
            Purpose::Receive { item } => {
                let filter = Filter::any().sources(&self.awaited(me, item)).tag(tag);
                Call::Receive(filter, Target::Tensor(output.into()))
            }
            Purpose::Access { item, step } => {
                window = self.window(me, item).expect("it is a member");
                Call::Access(&window, self.describe_access(me, (item, step), input, output))
            }
        };
        let options =
            CallOptions { key, tag, limit: task.limit, polls: self.random.below(3) as u32 };
        let rank = &mut self.ranks[me];
        let id = if rank.access_directly(options, &call) {
            drop(call);
            None
        } else {
            // SAFETY: the task keeps its buffers until the run is over, and leaves them alone until its end.
            unsafe { rank.core.scheduler.begin_call(&mut rank.core.engine, options, call) }
        };
        let ended = id.is_none().then_some((self.now, Ok(Received::NOTHING)));
        rank.program.tasks.push(Task { id, began: self.now, ended, ..task });
        match (id, rank.program.tasks.len() - 1) {
            (Some(id), _) => rank.core.scheduler.start_timer(id, self.epoch + self.now),
            (None, index) => self.end(me, index),
        }
    }

    /// Cancels the newest unfinished collective. False if there is none.
    pub fn cancel_collective(&mut self, me: usize) -> bool {
        let mut unfinished =
            self.ranks[me].program.tasks.iter_mut().filter(|task| task.ended.is_none());
        let task = unfinished.rfind(|task| matches!(task.purpose, Purpose::Collective(_)));
        task.map(|task| task.cancel_at = self.now).is_some()
    }

    /// Takes the outcomes that there are, and says when the next cancellation is due.
    pub fn reap(&mut self, me: usize) -> Duration {
        let (mut next, mut index) = (NEVER, 0);
        while index < self.ranks[me].program.tasks.len() {
            let rank = &mut self.ranks[me];
            let task = &mut rank.program.tasks[index];
            index += 1;
            let Some(id) = task.id else { continue };
            if task.cancel_at <= self.now {
                rank.core.scheduler.cancel(&mut rank.core.engine, id);
            }
            let Some(outcome) = rank.core.scheduler.outcome(id) else {
                next = next.min(task.cancel_at);
                continue;
            };
            rank.core.scheduler.forget(id);
            (task.id, task.ended) = (None, Some((self.now, outcome.map_err(|error| *error))));
            self.end(me, index - 1);
        }
        next
    }

    fn end(&mut self, me: usize, index: usize) {
        let program = &self.ranks[me].program;
        let task = &program.tasks[index];
        let (group, purpose) = (&program.group(task.group).group, task.purpose);
        let Some((_, outcome)) = &task.ended else { return };
        match (purpose, outcome) {
            (Purpose::Collective(call), outcome) => {
                assert!(
                    task.input == call.input(group.rank, group.size()),
                    "rank {me}'s input changed in {call:?}"
                );
                let is_right =
                    outcome.is_err() || task.output == call.expected(group.rank, group.size());
                assert!(is_right, "rank {me} got a wrong result from {call:?}");
            }
            (Purpose::Receive { item }, Ok(received)) => {
                let (talk, (filled, rest)) =
                    (self.conversation(item), task.output.split_at(received.len));
                let is_right =
                    filled == message(item, talk, received.source, received.len - talk.len);
                assert!(is_right, "rank {me} got a wrong message in item {item}");
                // A longer message may have begun to land before it was withdrawn.
                assert!(
                    talk.may_cancel || rest.iter().all(|&element| element == REUSED),
                    "rank {me} got more than its message"
                );
            }
            (Purpose::Access { item, step }, Ok(_)) => {
                self.check_step(me, (item, step), &task.output)
            }
            _ => {}
        }
        let is_failure = outcome.as_ref().is_err_and(|error| !task.invited(error, group.size()));
        let program = &mut self.ranks[me].program;
        program.tasks[index].input.fill(REUSED);
        program.tasks[index].output.fill(REUSED);
        if is_failure {
            program.failed_at.get_or_insert(self.now);
        }
        let carries_on =
            program.failed_at.is_none() && program.group(program.tasks[index].group).left.is_none();
        if let Purpose::Receive { item } = purpose
            && carries_on
            && self.receives_singly(self.conversation(item))
            && !self.awaited(me, item).is_empty()
        {
            self.start_receive(me, item);
        } else if let Purpose::Access { item, step } = purpose
            && carries_on
        {
            self.continue_epoch(me, item, step);
        }
    }

    /// The numbers of the messages that `me` got from `sender`, in the order of its receives.
    pub fn heard(&self, me: usize, item: usize, sender: usize) -> Vec<usize> {
        let receives = self.ranks[me]
            .program
            .tasks
            .iter()
            .filter(|task| task.purpose == Purpose::Receive { item });
        let received = receives.filter_map(|task| task.ended.as_ref()?.1.as_ref().ok());
        received
            .filter(|received| received.source == sender)
            .map(|received| received.len - self.conversation(item).len)
            .collect()
    }
}
