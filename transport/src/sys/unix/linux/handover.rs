//! Passes an open file to other processes of this user, over an abstract Unix socket.
//!
//! Anyone may list and dial such sockets. So each end checks the other's user, and the caller must
//! also send the file's key, since in a user namespace all unmapped users look alike. The socket's
//! name is a hash of the key.

use std::ffi::{c_int, c_uint};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

use sha2::{Digest, Sha256};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::sys::os::{ForkGuard, checked};

/// How long either end waits for the other, whose process may be stopped.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// A thread that gives a file to whoever has its key, until this is dropped.
#[derive(Debug)]
pub struct Handover {
    /// An eventfd, which ends the thread.
    stop: Arc<File>,
    thread: Option<JoinHandle<()>>,
}

impl Handover {
    pub fn start(key: u64, file: Arc<File>) -> io::Result<Self> {
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listener.bind(&address(key)?)?;
        listener.listen(crate::sys::LONGEST_BACKLOG)?;
        listener.set_nonblocking(true)?;
        // SAFETY: the new descriptor has no other owner.
        let stop =
            Arc::new(unsafe { File::from_raw_fd(checked(libc::eventfd(0, libc::EFD_CLOEXEC))?) });
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("allfold-memory".into()).spawn(move || {
            let _guard = ForkGuard::new(&listener);
            while let Ok(Some(caller)) = next_caller(&listener, &stopped) {
                // A caller that gets nothing says so in its own log.
                let _ = answer(&caller, key, &file);
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if (&*self.stop).write_all(&1_u64.to_ne_bytes()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

/// The file that a [`Handover`] on this host holds under `key`.
pub fn fetch(key: u64) -> io::Result<File> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_write_timeout(Some(TIME_LIMIT))?;
    socket.connect(&address(key)?)?;
    admit(&socket)?;
    socket.send_with_flags(&key.to_le_bytes(), super::SEND_FLAGS)?;
    receive_file(&socket)
}

fn address(key: u64) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0allfold-{:.32x}", Sha256::digest(key.to_le_bytes())))
}

/// `None` once `stop` is readable.
fn next_caller(listener: &Socket, stop: &File) -> io::Result<Option<Socket>> {
    loop {
        let mut watched = [stop.as_raw_fd(), listener.as_raw_fd()].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        // SAFETY: `watched` has two entries.
        let woken = checked(unsafe { libc::poll(watched.as_mut_ptr(), 2, -1) });
        if watched[0].revents != 0 {
            return Ok(None);
        }
        match woken.and_then(|_| listener.accept()) {
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            accepted => return Ok(Some(accepted?.0)),
        }
    }
}

fn answer(mut caller: &Socket, key: u64, file: &File) -> io::Result<()> {
    admit(caller)?;
    let mut said = [0; 8];
    caller.read_exact(&mut said)?;
    if said == key.to_le_bytes() { send_file(caller, file) } else { Ok(()) }
}

/// Fails unless the other end is this user's, and limits the wait for its bytes.
fn admit(socket: &Socket) -> io::Result<()> {
    super::local::check_user(socket)?;
    socket.set_read_timeout(Some(TIME_LIMIT))
}

/// A control message that holds one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: c_int,
}

// SAFETY: it only computes a length.
const RIGHTS_LEN: c_uint = unsafe { libc::CMSG_LEN(size_of::<c_int>() as c_uint) };

/// Runs `call` on a message of one byte and `rights`.
fn with_message(rights: &mut Rights, call: impl Fn(&mut libc::msghdr) -> isize) -> io::Result<()> {
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: a zeroed message is an empty one.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    // The exact length leaves no room for a second descriptor.
    (message.msg_control, message.msg_controllen) = (ptr::from_mut(rights).cast(), RIGHTS_LEN as _);
    loop {
        match checked(call(&mut message)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

fn send_file(socket: &Socket, file: &File) -> io::Result<()> {
    // SAFETY: the header is all integers.
    let mut rights = Rights { header: unsafe { mem::zeroed() }, descriptor: file.as_raw_fd() };
    let header = &mut rights.header;
    (header.cmsg_len, header.cmsg_level, header.cmsg_type) =
        (RIGHTS_LEN as _, libc::SOL_SOCKET, libc::SCM_RIGHTS);
    // SAFETY: the message's parts outlive the call.
    with_message(&mut rights, |it| unsafe {
        libc::sendmsg(socket.as_raw_fd(), it, super::SEND_FLAGS)
    })
}

fn receive_file(socket: &Socket) -> io::Result<File> {
    // SAFETY: the header is all integers.
    let mut rights = Rights { header: unsafe { mem::zeroed() }, descriptor: -1 };
    // SAFETY: the message's parts outlive the call.
    with_message(&mut rights, |it| unsafe {
        libc::recvmsg(socket.as_raw_fd(), it, libc::MSG_CMSG_CLOEXEC)
    })?;
    if rights.header.cmsg_type != libc::SCM_RIGHTS || rights.descriptor < 0 {
        return Err(io::Error::other("no descriptor came"));
    }
    // SAFETY: the kernel has just made the descriptor.
    Ok(unsafe { File::from_raw_fd(rights.descriptor) })
}

#[test]
fn only_the_holder_of_the_key_gets_the_file_and_only_while_it_is_offered() {
    use std::os::unix::fs::FileExt;
    let (key, file) = (crate::sys::random() as u64, Arc::new(tempfile::tempfile().unwrap()));
    let handover = Handover::start(key, file.clone()).unwrap();

    let stranger = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    stranger.connect(&address(key).unwrap()).unwrap();
    stranger.send(&(key ^ 1).to_le_bytes()).unwrap();
    assert_eq!(receive_file(&stranger).unwrap_err().to_string(), "no descriptor came");

    for len in [1, 2] {
        fetch(key).unwrap().write_all_at(&[7], len - 1).unwrap();
        assert_eq!(file.metadata().unwrap().len(), len);
    }
    drop(handover);
    assert_eq!(fetch(key).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}
