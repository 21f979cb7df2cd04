//! What one rank answers to a survey of a group. Its encoding is a part of the protocol.

use std::time::Duration;

use allfold_transport::engine::CallId;
use allfold_transport::wire;

use super::words::Elapsed;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Report {
    /// The latest collective that it has entered in the group, under each of some tags.
    pub entered: Vec<CallId>,
    /// It has used no other tag there.
    pub has_all_tags: bool,
    /// Its oldest unfinished calls, in the group and in its others, oldest first.
    pub unfinished: Vec<Activity>,
    /// The last call that it began in any group. Its age is the time since any call began or ended.
    pub last: Option<Activity>,
}

/// One call of one rank.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Activity {
    pub group: u64,
    pub name: String,
    /// Its name and arguments.
    pub call: String,
    pub tag: u32,
    pub sequence: Option<u64>,
    /// Some of the ranks that a message or an access waits for.
    pub peers: Vec<usize>,
    pub age: Duration,
    /// It is unfinished, and its caller has asked for its outcome.
    pub is_awaited: bool,
}

wire!(struct Report { entered, has_all_tags, unfinished, last });
wire!(struct Activity { group, name, call, tag, sequence, peers, age, is_awaited });

/// As in `all_reduce #42`.
pub(super) fn title(name: &str, sequence: Option<u64>, tag: u32) -> String {
    match (sequence, tag) {
        (None, _) => name.to_owned(),
        (Some(sequence), 0) => format!("{name} #{sequence}"),
        (Some(sequence), tag) => format!("{name} #{sequence} of tag {tag}"),
    }
}

impl Activity {
    /// The call, for a reader who is looking at `group`.
    fn describe(&self, group: u64) -> String {
        let call = match self.sequence {
            Some(_) => title(&self.name, self.sequence, self.tag),
            None => self.call.clone(),
        };
        if self.group == group { call } else { format!("{call} in group {:016x}", self.group) }
    }
}

impl Report {
    /// False too if the report does not say.
    pub(super) fn is_late_for(&self, call: CallId) -> bool {
        let latest = self.entered.iter().find(|latest| latest.tag == call.tag);
        latest.map_or(self.has_all_tags, |latest| latest.sequence < call.sequence)
    }

    /// The call that most likely holds the rank up.
    pub(super) fn current(&self) -> Option<&Activity> {
        let mut awaited = self.unfinished.iter().filter(|it| it.is_awaited);
        awaited.clone().find(|it| it.sequence.is_some()).or(awaited.next_back())
    }

    /// What the rank is doing, in words that follow its name.
    pub(super) fn describe(&self, group: u64) -> String {
        let Some(last) = &self.last else { return "has made no call yet".to_owned() };
        let (idle, last) = (Elapsed(last.age), last.describe(group));
        let Some(call) = self.current() else {
            let posted = self.unfinished.last().map(|it| it.describe(group));
            let posted = posted.map(|call| format!(". It has not waited for its {call}"));
            return format!(
                "has made no call for {idle}, since {last}{}",
                posted.unwrap_or_default()
            );
        };
        let (waited, call) = (Elapsed(call.age), call.describe(group));
        if call == last {
            format!("has waited {waited} in {call}")
        } else {
            // The wait may be that of a thread that only listens.
            format!(
                "has waited {waited} in {call}, and made no other call for {idle}, since {last}"
            )
        }
    }
}
