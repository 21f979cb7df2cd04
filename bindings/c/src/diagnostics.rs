//! What a context can tell about itself and its group.

use std::ffi::{CString, c_char, c_int};
use std::ptr;

use crate::arguments::{Checked, borrow, natural, to_c_text, to_int};
use crate::context::Context;
use crate::handle::{create, free};
use crate::status::{Status, guard, guard_or};

/// Facts about a group, as they were when it was made. It has a text for people, and the lists that
/// the function which made it names. All that it gives lasts until it is freed. Later releases may add
/// fields at the end of each kind of entry.
#[derive(Default)]
pub struct Report {
    text: CString,
    group: Vec<GroupStatus>,
    calls: Vec<CallStatus>,
    ranks: Vec<RankStatus>,
    traffic: Vec<Traffic>,
    records: Vec<CallRecord>,
    /// What the lists point to. Its contents stay where they are when it moves.
    memory: Memory,
}

/// A group as a whole.
#[repr(C)]
pub struct GroupStatus {
    /// Tells the group from others. It is the same on all its ranks.
    pub id: u64,
    /// Why the group has ended, or null if it has not.
    pub failure: *const c_char,
}

/// A call that some ranks have entered and not finished.
#[repr(C)]
pub struct CallStatus {
    /// The function's name, as in "all_reduce".
    pub operation: *const c_char,
    /// Its name and arguments, as in "all_reduce(1024 x f32, sum)".
    pub call: *const c_char,
    /// Which collective of its group and tag it is, from 1. Other calls have 0.
    pub sequence: u64,
    /// The tag that a collective is numbered under, or a message's own.
    pub tag: u32,
    /// The longest that a rank has been in it.
    pub waited_seconds: f64,
    /// The ranks that are in it.
    pub waiting: *const c_int,
    /// How many they are.
    pub waiting_count: usize,
    /// The ranks that it waits for: those that have not entered a collective, or another call's peers.
    pub late: *const c_int,
    /// How many they are.
    pub late_count: usize,
}

/// What one rank is doing.
#[repr(C)]
pub struct RankStatus {
    /// Its host's name.
    pub host: *const c_char,
    /// Its process id there.
    pub pid: u32,
    /// "answering"; "silent" if it is stopped, cut off or dead; "left" if it has closed the group; or
    /// "unknown" if the question may not have reached it.
    pub state: *const c_char,
    /// What it is doing or last did, in words that follow its name.
    pub activity: *const c_char,
}

/// What has passed between this process and one rank, in all their groups.
#[repr(C)]
pub struct Traffic {
    /// That rank's host.
    pub host: *const c_char,
    /// Its process id there.
    pub pid: u32,
    /// "shm", "tcp", "tls", "rdma", "local", or "" if there is no link.
    pub link: *const c_char,
    /// Bytes of messages sent to it.
    pub sent: u64,
    /// Bytes of messages received from it.
    pub received: u64,
    /// Time spent idle, waiting on it. It may only have been passing on a slow rank's data.
    pub waited_seconds: f64,
    /// How often a connection to it has been made again after a reset.
    pub reconnections: u64,
}

/// One of this rank's last few collectives.
#[repr(C)]
pub struct CallRecord {
    /// The function's name, as in "all_reduce".
    pub operation: *const c_char,
    /// Its name and arguments, as in "all_reduce(1024 x f32, sum)".
    pub call: *const c_char,
    /// Which collective of its group and tag it is, from 1.
    pub sequence: u64,
    /// The tag that it is numbered under.
    pub tag: u32,
    /// Whether this rank has done its part, or refused the call.
    pub finished: bool,
}

#[derive(Default)]
struct Memory {
    texts: Vec<CString>,
    lists: Vec<Vec<c_int>>,
}

impl Memory {
    fn text(&mut self, text: &str) -> *const c_char {
        self.texts.push(to_c_text(text));
        self.texts[self.texts.len() - 1].as_ptr()
    }

    fn ranks(&mut self, ranks: &[usize]) -> *const c_int {
        self.lists.push(ranks.iter().copied().map(to_int).collect());
        self.lists[self.lists.len() - 1].as_ptr()
    }
}

impl Report {
    fn with_text(lines: impl IntoIterator<Item = String>) -> Self {
        Self { text: to_c_text(&Vec::from_iter(lines).join("\n")), ..Self::default() }
    }

    fn of_status(status: &allfold::GroupStatus) -> Self {
        let mut report = Self::with_text([status.to_string()]);
        let memory = &mut report.memory;
        let failure = status.failure.as_ref().map_or(ptr::null(), |text| memory.text(text));
        report.group.push(GroupStatus { id: status.id, failure });
        report.calls.extend(status.calls.iter().map(|it| CallStatus {
            operation: memory.text(&it.operation),
            call: memory.text(&it.call),
            sequence: it.sequence.unwrap_or(0),
            tag: it.tag,
            waited_seconds: it.waited.as_secs_f64(),
            waiting: memory.ranks(&it.waiting),
            waiting_count: it.waiting.len(),
            late: memory.ranks(&it.late),
            late_count: it.late.len(),
        }));
        report.ranks.extend(status.ranks.iter().map(|it| RankStatus {
            host: memory.text(&it.peer.host),
            pid: it.peer.pid,
            state: memory.text(&it.state.to_string()),
            activity: memory.text(&it.activity),
        }));
        report
    }

    fn of_traffic(traffic: &[allfold::Traffic]) -> Self {
        let line = |allfold::Traffic { peer, sent, received, waited, .. }: &_| {
            format!("{peer}: sent {sent} bytes, received {received}, waited {waited:?}")
        };
        let mut report = Self::with_text(traffic.iter().map(line));
        report.traffic.extend(traffic.iter().map(|it| Traffic {
            host: report.memory.text(&it.peer.host),
            pid: it.peer.pid,
            link: report.memory.text(&it.link.map(|link| link.to_string()).unwrap_or_default()),
            sent: it.sent,
            received: it.received,
            waited_seconds: it.waited.as_secs_f64(),
            reconnections: it.reconnections,
        }));
        report
    }

    fn of_records(records: &[allfold::CallRecord]) -> Self {
        let line = |allfold::CallRecord { operation, tag, call, finished, .. }: &_| {
            let state = if *finished { "finished" } else { "unfinished" };
            format!("{operation} of tag {tag}: {call}, {state}")
        };
        let mut report = Self::with_text(records.iter().map(line));
        report.records.extend(records.iter().map(|it| CallRecord {
            operation: report.memory.text(it.operation.name),
            call: report.memory.text(&it.call),
            sequence: it.operation.sequence.unwrap_or(0),
            tag: it.tag,
            finished: it.finished,
        }));
        report
    }
}

/// Asks every rank what it is doing. The report has the text of `allfold status`, the group, the calls
/// in progress with the longest wait first, and every rank. It is not a collective: any thread may call
/// it while others wait. It takes a few round trips, or 1.2 s if some rank does not answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_status(
    context: *const Context,
    out: *mut *mut Report,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Report::of_status(&Context::read(context)?.group_status()?)))
    })
}

/// A report of the traffic with every rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_traffic(
    context: *const Context,
    out: *mut *mut Report,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(Report::of_traffic(&Context::read(context)?.traffic()))) })
}

/// A report with a record of each of this rank's unfinished collectives, and of the 64 or so before
/// them under each recent tag, oldest first. They can be read after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_recent_calls(
    context: *const Context,
    out: *mut *mut Report,
) -> Status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Report::of_records(&Context::read(context)?.recent_calls())))
    })
}

/// A report whose text says what this rank has detected and chosen, and why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_explanation(
    context: *const Context,
    out: *mut *mut Report,
) -> Status {
    let report = |notes: Vec<(&str, String)>| {
        Report::with_text(notes.iter().map(|(topic, text)| format!("{topic}: {text}")))
    };
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(report(Context::read(context)?.explain()))) })
}

/// The report for people to read, which may change between releases. Null only if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_text(report: *const Report) -> *const c_char {
    // SAFETY: the header's rules.
    guard_or(ptr::null(), || Ok(unsafe { borrow(report, "report") }?.text.as_ptr()))
}

/// The group of a status. This and the next four give null if the report has no such entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_group(report: *const Report) -> *const GroupStatus {
    // SAFETY: the header's rules.
    unsafe { entry(report, |it| &it.group, Ok(0)) }
}

/// One of the calls of a status, from index 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_call(
    report: *const Report,
    index: usize,
) -> *const CallStatus {
    // SAFETY: the header's rules.
    unsafe { entry(report, |it| &it.calls, Ok(index)) }
}

/// One of the ranks of a status.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_rank(
    report: *const Report,
    rank: c_int,
) -> *const RankStatus {
    // SAFETY: the header's rules.
    unsafe { entry(report, |it| &it.ranks, natural(rank, "rank")) }
}

/// The traffic with one rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_peer(report: *const Report, rank: c_int) -> *const Traffic {
    // SAFETY: the header's rules.
    unsafe { entry(report, |it| &it.traffic, natural(rank, "rank")) }
}

/// One of the recent calls, from index 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_record(
    report: *const Report,
    index: usize,
) -> *const CallRecord {
    // SAFETY: the header's rules.
    unsafe { entry(report, |it| &it.records, Ok(index)) }
}

unsafe fn entry<T>(
    report: *const Report,
    list: fn(&Report) -> &Vec<T>,
    index: Checked<usize>,
) -> *const T {
    guard_or(ptr::null(), || {
        // SAFETY: the header's rules.
        let report = unsafe { borrow(report, "report") }?;
        Ok(list(report).get(index?).map_or(ptr::null(), ptr::from_ref))
    })
}

/// Frees the report. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_report_free(report: *mut Report) {
    // SAFETY: the header's rules.
    unsafe { free(report) }
}
