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
    /// The last call that it began in any group. Its age is the time since it was last in a call.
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
}

wire!(struct Report { entered, has_all_tags, unfinished, last });
wire!(struct Activity { group, name, call, tag, sequence, peers, age });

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
    fn words(&self, group: u64) -> String {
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

    /// The call that most likely holds the rank up. A receive that was posted long ago often does not.
    pub(super) fn current(&self) -> Option<&Activity> {
        self.unfinished.iter().find(|it| it.sequence.is_some()).or(self.unfinished.last())
    }

    /// What the rank is doing, in words that follow its name.
    pub(super) fn words(&self, group: u64) -> String {
        match (self.current(), &self.last) {
            (Some(call), _) => format!("has waited {} in {}", Elapsed(call.age), call.words(group)),
            (None, Some(last)) => {
                format!("has made no call for {}, since {}", Elapsed(last.age), last.words(group))
            }
            (None, None) => "has made no call yet".to_owned(),
        }
    }
}
