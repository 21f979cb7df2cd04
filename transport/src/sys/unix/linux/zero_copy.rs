//! Sends pages without copying them: `vmsplice` into a pipe, then `splice` into the socket.

use std::io::{self, ErrorKind, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use socket2::Socket;

use super::SEND_FLAGS;
use super::pipe_quota::Permit;
use crate::RawBytes;
use crate::sys::os::{checked, is_buffer_shortage};

const PIPE_BYTES: libc::c_int = 1 << 20;

/// Sends pages to one socket.
#[derive(Debug, Default)]
pub struct ZeroCopySender {
    pipe: Option<Pipe>,
    /// Why the kernel would not take pages.
    refusal: Option<String>,
}

impl ZeroCopySender {
    /// False for good once the kernel has refused.
    #[inline]
    pub fn is_available(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn refusal(&self) -> Option<&str> {
        self.refusal.as_deref()
    }

    /// Copies `head`, passes on the pages of `body`, and returns how much of them it took. If that leaves it
    /// unavailable, plain writes must take over. [`flush`](Self::flush) must have returned true.
    pub fn send(&mut self, socket: &Socket, head: &[u8], body: RawBytes) -> io::Result<usize> {
        let pipe = match self.pipe.take().map_or_else(Pipe::new, Ok) {
            Ok(pipe) => self.pipe.insert(pipe),
            Err(error) => return Ok(self.give_up(&error, 0)),
        };
        if !head.is_empty() {
            match socket.send_with_flags(head, SEND_FLAGS | libc::MSG_MORE) {
                Ok(sent) if sent == head.len() => {}
                Err(error) if must_wait(&error) => return Ok(0),
                short => return short,
            }
        }
        let taken = match pipe.fill(body) {
            Ok(taken) => taken,
            Err(error) => return Ok(self.give_up(&error, head.len())),
        };
        match pipe.drain(socket) {
            Err(error) if pipe.held == taken && is_refusal(&error) => {
                Ok(self.give_up(&error, head.len()))
            }
            result => result.map(|_| head.len() + taken),
        }
    }

    /// Moves what the pipe holds into the socket. True once it is empty.
    #[inline]
    pub fn flush(&mut self, socket: &Socket) -> io::Result<bool> {
        match &mut self.pipe {
            Some(pipe) if pipe.held > 0 => pipe.drain(socket),
            _ => Ok(true),
        }
    }

    fn give_up(&mut self, error: &io::Error, taken: usize) -> usize {
        *self = Self { pipe: None, refusal: Some(error.to_string()) };
        taken
    }
}

fn must_wait(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock || is_buffer_shortage(error)
}

fn is_refusal(error: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported)
}

#[derive(Debug)]
struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    held: usize,
    _permit: Permit,
}

impl Pipe {
    fn new() -> io::Result<Self> {
        let _permit = Permit::take(PIPE_BYTES as usize)?;
        let (reader, writer) = io::pipe()?;
        let pipe = Self { reader, writer, held: 0, _permit };
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::fcntl(pipe.writer.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES) })?;
        Ok(pipe)
    }

    fn fill(&mut self, bytes: RawBytes) -> io::Result<usize> {
        let pages = libc::iovec { iov_base: bytes.as_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel only reads the pages, and holds them itself should they be freed.
        let taken =
            unsafe { libc::vmsplice(self.writer.as_raw_fd(), &pages, 1, libc::SPLICE_F_NONBLOCK) };
        self.held = checked(taken)? as usize;
        Ok(self.held)
    }

    fn drain(&mut self, socket: &Socket) -> io::Result<bool> {
        let mask = SigpipeMask::block();
        while self.held > 0 {
            let (from, to, none) = (self.reader.as_raw_fd(), socket.as_raw_fd(), ptr::null_mut());
            // SAFETY: neither end has an offset.
            match checked(unsafe {
                libc::splice(from, none, to, none, self.held, libc::SPLICE_F_NONBLOCK)
            }) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(moved) => self.held -= moved as usize,
                Err(error) if must_wait(&error) => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    mask.discard_signal();
                    return Err(error);
                }
            }
        }
        Ok(true)
    }
}

/// Holds SIGPIPE off this thread: `splice` has no `MSG_NOSIGNAL`, and the signal kills a C host.
struct SigpipeMask {
    sigpipe: libc::sigset_t,
    before: libc::sigset_t,
}

impl SigpipeMask {
    fn block() -> Self {
        // SAFETY: a zeroed set is an empty one, and both sets are writable.
        unsafe {
            let (mut sigpipe, mut before) = (mem::zeroed(), mem::zeroed());
            libc::sigaddset(&mut sigpipe, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe, &mut before);
            Self { sigpipe, before }
        }
    }

    fn discard_signal(&self) {
        // SAFETY: a zeroed time is no time, and the signal's details may be left out.
        unsafe { libc::sigtimedwait(&self.sigpipe, ptr::null_mut(), &mem::zeroed()) };
    }
}

impl Drop for SigpipeMask {
    fn drop(&mut self) {
        // SAFETY: `before` is the set that the kernel gave.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}
