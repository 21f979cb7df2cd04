//! Lets a user's processes on one host find and ask each other, over abstract Unix sockets.
//!
//! Such a socket has no file, and so vanishes with its process. Anyone may list and dial it, so each
//! end checks the other's user.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixListener;

use crate::sys::LocalStream;
use crate::sys::os::{ForkGuard, checked};

/// How long a listener pauses after an error, such as a shortage of descriptors.
const PAUSE: Duration = Duration::from_millis(200);

fn own_user() -> libc::uid_t {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

/// Fails unless the other end of a Unix socket is this user's.
pub(super) fn check_user(socket: &Socket) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (into, mut len) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `peer` has `len` bytes.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut len)
    })?;
    if peer.uid == own_user() { Ok(peer) } else { Err(another_user()) }
}

fn another_user() -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, "it is another user's")
}

/// In a user namespace, all the users that it does not map look like one.
fn may_be_anyone(user: libc::uid_t) -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    user == read("/proc/sys/kernel/overflowuid").trim().parse().unwrap_or(65_534)
        && !read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"])
}

fn admit(socket: Socket) -> io::Result<LocalStream> {
    let peer = check_user(&socket)?;
    if may_be_anyone(peer.uid) {
        return Err(another_user());
    }
    socket.set_nonblocking(false)?;
    Ok(LocalStream::new(socket, peer.pid.cast_unsigned()))
}

fn prefix() -> String {
    format!("allfold-status-{}-", own_user())
}

pub fn serve_locally(answer: impl Fn(LocalStream) + Send + Sync + 'static) -> io::Result<()> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(format!("\0{}{:032x}", prefix(), crate::sys::random()))?)?;
    socket.listen(128)?;
    // The guard is dropped first.
    let listener = (ForkGuard::new(&socket), UnixListener::from_std(OwnedFd::from(socket).into())?);
    let answer = Arc::new(answer);
    tokio::spawn(async move {
        let listener = listener;
        loop {
            let Ok((caller, _)) = listener.1.accept().await else {
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            if let Ok(caller) = caller.into_std().and_then(|it| admit(OwnedFd::from(it).into())) {
                let answer = answer.clone();
                tokio::task::spawn_blocking(move || answer(caller));
            }
            // A flood of callers must not starve the handshakes on this thread.
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}

pub fn local_servers() -> io::Result<Vec<String>> {
    // Other programs' names need not be text.
    let table = std::fs::read("/proc/net/unix")?;
    let (table, prefix) = (String::from_utf8_lossy(&table), format!("@{}", prefix()));
    let names = table.lines().filter_map(|line| line.rsplit(' ').next());
    let mut names: Vec<_> =
        names.filter(|name| name.starts_with(&prefix)).map(|name| name[1..].to_owned()).collect();
    // A connection is listed under its listener's name.
    names.sort();
    names.dedup();
    Ok(names)
}

pub fn dial_locally(name: &str) -> io::Result<LocalStream> {
    // The queue of a stopped process may be full.
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(format!("\0{name}"))?)?;
    admit(socket)
}
