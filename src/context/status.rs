//! Asks the ranks of a group what they are doing, for this process or for `allfold status`.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use allfold_transport::engine::SURVEY_LIMIT;
use allfold_transport::sys::{self, LocalStream};
use allfold_transport::wire;
use allfold_transport::wire::Wire;

use super::Context;
use super::device::Endpoint;
use crate::{Error, GroupStatus, Operation, Result};

/// Of the exchange between `allfold status` and a rank, which may be of different builds.
const VERSION: u32 = 1;
/// How often a survey is looked at.
const POLL_EVERY: Duration = Duration::from_millis(5);
/// How long `allfold status` waits for a process, its survey included.
const PATIENCE: Duration = SURVEY_LIMIT.saturating_add(Duration::from_millis(500));
/// How much of that a process may take to say what it is in.
const GREETING_LIMIT: Duration = SURVEY_LIMIT;

impl Context {
    /// Asks every rank of the group what it is doing: which calls are in progress, which ranks have
    /// not entered them, and which do not answer.
    ///
    /// It is not a collective. Any thread of any rank may call it while others wait, and it disturbs
    /// no call. It takes a few round trips, or 1.2 s if some rank does not answer.
    ///
    /// ```
    /// let context = allfold::Context::from_env()?;
    /// let status = context.status()?;
    /// assert!(status.calls.is_empty() && status.silent().is_empty());
    /// println!("{status}");
    /// # Ok::<(), allfold::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Closed`](Error::Closed) or [`Forked`](Error::Forked). A group that has failed still has a status.
    pub fn status(&self) -> Result<GroupStatus> {
        let operation = Operation::named("status");
        drop(self.member.lock(operation)?);
        let status = survey(&self.member.endpoint, &[self.member.group.id]).pop();
        status.ok_or(Error::Closed { operation })
    }
}

/// The status of each of these groups that stays open. It never becomes the thread that drives, and
/// runs no user's code.
fn survey(endpoint: &Endpoint, groups: &[u64]) -> Vec<GroupStatus> {
    let begun = endpoint.visit(|core| {
        let begin =
            |&id| Some((id, core.scheduler.begin_survey(&mut core.engine, id, Instant::now())?));
        groups.iter().filter_map(begin).collect::<Vec<_>>()
    });
    let (mut open, mut findings) = (begun.unwrap_or_default(), Vec::new());
    loop {
        endpoint.visit(|core| {
            core.do_housekeeping(Instant::now());
            open.retain(|&survey| {
                let polled = core.scheduler.poll_survey(&mut core.engine, survey, Instant::now());
                polled.map(|found| findings.extend(found)).is_pending()
            });
        });
        if open.is_empty() {
            return findings.iter().map(|found| found.status()).collect();
        }
        thread::sleep(POLL_EVERY);
    }
}

/// What a device says first, after the version. The caller replies with the groups to survey.
struct Greeting {
    job: Option<String>,
    groups: Vec<u64>,
    meetings: Vec<String>,
}

wire!(struct Greeting { job, groups, meetings });

/// Answers one run of `allfold status`.
pub(super) fn answer(endpoint: &Weak<Endpoint>, caller: &LocalStream) -> io::Result<()> {
    let endpoint: Arc<_> = endpoint.upgrade().ok_or(ErrorKind::NotConnected)?;
    let greeting = endpoint.visit(|core| Greeting {
        job: endpoint.options.job_id.clone(),
        groups: core.scheduler.group_ids(),
        meetings: core.scheduler.meetings().describe(Instant::now()),
    });
    let greeting = greeting.ok_or(ErrorKind::NotConnected)?;
    let deadline = Instant::now() + 2 * PATIENCE;
    caller.send(&[VERSION.encode(), greeting.encode()].concat(), deadline)?;
    let groups: Vec<u64> = decode(&caller.receive(deadline)?)?;
    caller.send(&survey(&endpoint, &groups).encode(), deadline)
}

fn decode<T: Wire>(bytes: &[u8]) -> io::Result<T> {
    T::decode(bytes).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
}

/// One device of this user on this host. It is for the `allfold` program, and not stable.
#[derive(Debug, Default)]
pub struct LocalDevice {
    /// Its process, or 0 if that is not known.
    pub pid: u32,
    /// Its job's id.
    pub job: Option<String>,
    /// Those of its groups that no other device here has reported.
    pub groups: Vec<GroupStatus>,
    /// For each rendezvous that it is in, words that follow its name.
    pub meetings: Vec<String>,
    /// Why it has said nothing, or not all, in words that follow its name.
    pub problem: Option<String>,
}

/// Asks this user's devices on this host for the status of their groups, within two seconds.
///
/// # Errors
///
/// [`Error::System`] if they cannot be listed, as on every system but Linux.
pub fn local_devices() -> Result<Vec<LocalDevice>> {
    let (began, claimed) = (Instant::now(), Mutex::default());
    let streams = sys::dial_local_devices()
        .map_err(|error| Error::system("look for this host's ranks", &error))?;
    let visit = |stream: io::Result<LocalStream>| {
        let mut device = LocalDevice::default();
        let asked = stream.and_then(|stream| ask(&stream, began, &claimed, &mut device));
        device.problem = match asked.map_err(|error| (error.kind(), error)) {
            Ok(()) => None,
            Err((ErrorKind::WouldBlock | ErrorKind::TimedOut, _)) => Some("does not answer".into()),
            // It has ended since it was listed, or only has a name like those of this user's.
            Err((ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied, _)) => return None,
            Err((_, error)) if allfold_transport::is_hang_up(&error) => return None,
            Err((_, error)) => Some(format!("could not be asked: {}", sys::explain(&error))),
        };
        Some(device)
    };
    thread::scope(|scope| {
        let start = |stream| thread::Builder::new().spawn_scoped(scope, || visit(stream));
        let threads: Vec<_> = (streams.map(start).collect::<io::Result<_>>())
            .map_err(|error| Error::system("start a thread", &error))?;
        Ok(threads.into_iter().filter_map(|thread| thread.join().ok()?).collect())
    })
}

/// Has the device survey those of its groups that no other has been asked to.
fn ask(
    stream: &LocalStream,
    began: Instant,
    claimed: &Mutex<HashSet<u64>>,
    device: &mut LocalDevice,
) -> io::Result<()> {
    device.pid = stream.pid();
    let greeting = stream.receive(began + GREETING_LIMIT)?;
    let Some(greeting) = greeting.strip_prefix(&VERSION.encode()[..]) else {
        return Err(io::Error::other("it needs the `allfold` program of its own version"));
    };
    let Greeting { job, mut groups, meetings } = decode(greeting)?;
    (device.job, device.meetings) = (job, meetings);
    groups.retain(|&id| claimed.lock().unwrap_or_else(PoisonError::into_inner).insert(id));
    if !groups.is_empty() {
        stream.send(&groups.encode(), began + PATIENCE)?;
        device.groups = decode(&stream.receive(began + PATIENCE)?)?;
    }
    Ok(())
}
