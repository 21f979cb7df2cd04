//! A connection between two processes of one user on one host.

use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use socket2::Socket;

use super::{ForkGuard, SEND_FLAGS};

/// The longest message: the status of a million ranks.
const MAX_MESSAGE: u64 = 1 << 30;

/// Carries whole messages, and blocks.
#[derive(Debug)]
pub struct LocalStream {
    _guard: ForkGuard,
    socket: Socket,
    pid: u32,
}

impl LocalStream {
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) fn new(socket: Socket, pid: u32) -> Self {
        Self { _guard: ForkGuard::new(&socket), socket, pid }
    }

    /// The process at the other end, or 0 if that is in a container whose processes cannot be seen.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a message by `deadline`.
    pub fn send(&self, message: &[u8], deadline: Instant) -> io::Result<()> {
        let bytes = [&(message.len() as u64).to_le_bytes(), message].concat();
        in_parts(bytes.len(), deadline, |done, left| {
            self.socket.set_write_timeout(Some(left))?;
            self.socket.send_with_flags(&bytes[done..], SEND_FLAGS)
        })
    }

    /// Receives a message by `deadline`.
    pub fn receive(&self, deadline: Instant) -> io::Result<Vec<u8>> {
        let fill = |bytes: &mut [u8]| {
            in_parts(bytes.len(), deadline, |done, left| {
                self.socket.set_read_timeout(Some(left))?;
                (&self.socket).read(&mut bytes[done..])
            })
        };
        let mut len = [0; 8];
        fill(&mut len)?;
        let len = Some(u64::from_le_bytes(len)).filter(|&len| len <= MAX_MESSAGE);
        let mut message = vec![0; len.ok_or(ErrorKind::InvalidData)? as usize];
        fill(&mut message).map(|()| message)
    }
}

/// Moves `len` bytes with `part`, which is told how many are done and how much time is left.
fn in_parts(
    len: usize,
    deadline: Instant,
    mut part: impl FnMut(usize, Duration) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        // A timeout of zero would be none at all.
        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        match part(done, left) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(moved) => done += moved,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
