//! The exchange between `allfold status` and each device on its host, over a local socket.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use allfold_transport::engine::SURVEY_LIMIT;
use allfold_transport::sys::{self, LocalStream};
use allfold_transport::wire;
use allfold_transport::wire::Wire;

use super::endpoint::Endpoint;
use super::status::survey;
use crate::{Error, GroupStatus, Result};

/// The two ends may be of different releases.
const VERSION: u32 = 1;
/// How long `allfold status` waits for a process, its survey included.
const ANSWER_LIMIT: Duration = SURVEY_LIMIT.saturating_add(Duration::from_millis(500));
/// How much of that a process may take to say what it is in.
const GREETING_LIMIT: Duration = SURVEY_LIMIT;

/// What a device says first, after the version. The caller replies with the groups to survey.
struct Greeting {
    job: Option<String>,
    groups: Vec<u64>,
    rendezvous: Vec<String>,
}

wire!(struct Greeting { job, groups, rendezvous });

/// Answers one run of `allfold status`.
pub(super) fn answer(endpoint: &Weak<Endpoint>, caller: &LocalStream) -> io::Result<()> {
    let endpoint: Arc<_> = endpoint.upgrade().ok_or(ErrorKind::NotConnected)?;
    let greeting = endpoint.visit(|core| Greeting {
        job: endpoint.options.job_id.clone(),
        groups: core.scheduler.group_ids(),
        rendezvous: core.scheduler.rendezvous().describe(Instant::now()),
    });
    let greeting = greeting.ok_or(ErrorKind::NotConnected)?;
    let deadline = Instant::now() + 2 * ANSWER_LIMIT;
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
    pub rendezvous: Vec<String>,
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
    let (streams, failures): (Vec<_>, Vec<_>) = streams.partition(io::Result::is_ok);
    let visit = |stream: LocalStream| {
        let mut device = LocalDevice::default();
        if let Err(error) = ask(&stream, began, &claimed, &mut device) {
            device.problem = Some(problem(&error)?);
        }
        Some(device)
    };
    let mut devices: Vec<_> = thread::scope(|scope| {
        let start = |stream| thread::Builder::new().spawn_scoped(scope, || visit(stream));
        let threads: Vec<_> =
            streams.into_iter().flatten().map(start).collect::<io::Result<_>>()?;
        Ok(threads.into_iter().filter_map(|thread| thread.join().ok()?).collect())
    })
    .map_err(|error: io::Error| Error::system("start a thread", &error))?;
    // Any user can make a socket with such a name, and only a connection shows whose it is.
    let problems = failures.into_iter().filter_map(|it| problem(&it.err()?));
    devices.extend(BTreeSet::from_iter(problems).into_iter().map(|problem| LocalDevice {
        problem: Some(format!("{problem}, and may be another user's")),
        ..LocalDevice::default()
    }));
    Ok(devices)
}

/// `None` if the device has ended since it was listed, or is another user's.
fn problem(error: &io::Error) -> Option<String> {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Some("does not answer".into()),
        ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied => None,
        _ if allfold_transport::is_hang_up(error) => None,
        _ => Some(format!("could not be asked: {}", sys::explain(error))),
    }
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
    let Greeting { job, mut groups, rendezvous } = decode(greeting)?;
    (device.job, device.rendezvous) = (job, rendezvous);
    groups.retain(|&id| claimed.lock().unwrap_or_else(PoisonError::into_inner).insert(id));
    if !groups.is_empty() {
        stream.send(&groups.encode(), began + ANSWER_LIMIT)?;
        device.groups = decode(&stream.receive(began + ANSWER_LIMIT)?)?;
    }
    Ok(())
}
