//! PMI-1, the line protocol of MPICH's launcher: enough of it to pass one value from rank 0 to all.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::Duration;

use super::deadline::Deadline;
use super::sys;
use crate::interrupt;

const KEY: &str = "allfold-store";
const MAX_LINE: u64 = 4096;
/// How long a process that exits waits for the launcher to take note.
const LAST_ANSWER: Duration = Duration::from_secs(5);

/// The channel that is to be closed at exit, and by which process.
static LEFT_OPEN: Mutex<Option<(Channel, u32)>> = Mutex::new(None);

/// The launcher's socket, which an MPI library in this process may use before or after us.
pub(super) struct Channel {
    socket: TcpStream,
    deadline: Deadline,
}

impl Channel {
    pub fn open(descriptor: i32, deadline: Deadline) -> io::Result<Self> {
        Ok(Self { socket: sys::inherited_socket(descriptor)?, deadline })
    }

    /// Like [`broadcast`], but the channel closes only when the process exits.
    pub fn broadcast_and_stay_open(mut self, value: Option<&str>) -> io::Result<String> {
        let value = share(&mut BufReader::new(&mut self), value)?;
        if let Ok(mut left_open) = LEFT_OPEN.lock() {
            *left_open = Some((self, std::process::id()));
            sys::at_exit(close_at_exit);
        }
        Ok(value)
    }
}

extern "C" fn close_at_exit() {
    let left_open = LEFT_OPEN.try_lock().ok().and_then(|mut left_open| left_open.take());
    if let Some((mut channel, _)) = left_open.filter(|(_, pid)| *pid == std::process::id()) {
        channel.deadline = Deadline::after(LAST_ANSWER);
        // It fails if the MPI library has closed the channel already.
        finalize(&mut BufReader::new(channel)).ok();
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The timeout is the socket's, and must not outlast this read: the MPI library expects none.
        // Setting it fails on macOS once the other end has closed, and then the read does not block.
        self.socket.set_read_timeout(Some(interrupt::SLICE)).ok();
        let outcome = loop {
            match self.socket.read(buffer) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut)
                        && !self.deadline.has_passed()
                        && !interrupt::is_due() => {}
                outcome => break outcome,
            }
        };
        self.socket.set_read_timeout(None).ok();
        outcome
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the `value` that one rank gives. It must hold no space or `=`.
///
/// The launcher closes the channel afterwards, so this works once in a process's life.
pub(super) fn broadcast(channel: impl Read + Write, value: Option<&str>) -> io::Result<String> {
    let mut channel = BufReader::new(channel);
    let value = share(&mut channel, value)?;
    finalize(&mut channel).map(|()| value)
}

/// The launcher takes an exit without this for a crash, and kills the job.
fn finalize(channel: &mut BufReader<impl Read + Write>) -> io::Result<()> {
    exchange(channel, "cmd=finalize", "finalize_ack").map(drop)
}

fn share(channel: &mut BufReader<impl Read + Write>, value: Option<&str>) -> io::Result<String> {
    let mut ask = |request: String, answer| exchange(channel, &request, answer);
    ask("cmd=init pmi_version=1 pmi_subversion=1".to_owned(), "response_to_init")?;
    let reply = ask("cmd=get_my_kvsname".to_owned(), "my_kvsname")?;
    let space = field(&reply, "kvsname")?;
    if let Some(value) = value {
        ask(format!("cmd=put kvsname={space} key={KEY} value={value}"), "put_result")?;
    }
    ask("cmd=barrier_in".to_owned(), "barrier_out")?;
    let reply = ask(format!("cmd=get kvsname={space} key={KEY}"), "get_result")?;
    field(&reply, "value").map(str::to_owned)
}

fn exchange(
    channel: &mut BufReader<impl Read + Write>,
    request: &str,
    answer: &str,
) -> io::Result<String> {
    channel.get_mut().write_all(format!("{request}\n").as_bytes())?;
    let mut reply = String::new();
    if channel.take(MAX_LINE).read_line(&mut reply)? == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the launcher hung up"));
    }
    if field(&reply, "cmd")? != answer || field(&reply, "rc").is_ok_and(|code| code != "0") {
        return Err(io::Error::other(format!("{request:?} was answered by {:?}", reply.trim())));
    }
    Ok(reply)
}

fn field<'a>(line: &'a str, name: &str) -> io::Result<&'a str> {
    (line.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')))
        .ok_or_else(|| io::Error::other(format!("the answer {:?} has no {name}", line.trim())))
}
