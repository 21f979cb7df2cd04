//! Rewrites any algorithm's steps so that their messages travel in `Space::Wire`.

use super::step::{Schedule, Space, Span, Step};

/// Narrows the messages to and from each peer that `is_slow`, which both ends must judge alike.
pub(super) fn narrow_messages(schedule: &mut Schedule, is_slow: impl Fn(usize) -> bool) {
    let steps = std::mem::take(&mut schedule.steps);
    let mut writer = Writer { schedule, last: None };
    for step in steps {
        let narrowed = match step {
            Step::Send { to, from } if is_slow(to) => Step::Send { to, from: writer.narrow(from) },
            Step::Recv { from, into } if is_slow(from) => {
                Step::RecvDecode { from, with: None, into }
            }
            Step::RecvReduce { from, with, into } if is_slow(from) => {
                Step::RecvDecode { from, with: Some(with), into }
            }
            // Both ends must add the same two numbers, and so must every pair that holds their
            // operands, whatever its link.
            Step::Exchange { peer, with, into, .. } => {
                let from = writer.narrow(with);
                let own_half = [Step::Send { to: peer, from }, Step::Round { from: with, into }];
                writer.schedule.steps.extend(own_half);
                Step::RecvDecode { from: peer, with: Some(into), into }
            }
            Step::Wait => {
                writer.last = None;
                step
            }
            _ => step,
        };
        writer.schedule.steps.push(narrowed);
    }
}

struct Writer<'a> {
    schedule: &'a mut Schedule,
    /// The last span that was narrowed since the last wait, and its copy.
    last: Option<(Span, Span)>,
}

impl Writer<'_> {
    /// A copy of `from` that lasts until the next wait. A tree's children all get the same one.
    fn narrow(&mut self, from: Span) -> Span {
        let start = match self.last {
            Some((original, copy)) if original == from => return copy,
            Some((_, copy)) => copy.start + copy.len,
            None => 0,
        };
        let into = Span { space: Space::Wire, start, len: from.len };
        self.schedule.wire = self.schedule.wire.max(start + from.len);
        self.schedule.steps.push(Step::Encode { from, into });
        self.last = Some((from, into));
        into
    }
}
