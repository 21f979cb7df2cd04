//! The link over plain TCP.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::copy_trial::CopyTrial;
use super::socket::{MAX_TRANSFER, Socket};
use super::staging::Staging;
use super::{Capabilities, Link, LinkKind, LinkReport, StreamDialler};
use crate::RawBytes;
use crate::sys::ZeroCopySender;

/// Up to this size, joining two parts costs less than having the kernel gather them.
const JOIN_UP_TO: usize = 2048;
/// Below this size, zero-copy cannot pay for its extra system calls.
const ZERO_COPY_FROM: usize = 128 << 10;
/// Below this size it seldom pays for its round trip. A trial on such bodies would mislead.
const TRIED_FROM: usize = 256 << 10;
/// A zero-copy message waits for one more round trip. A longer one than this exceeds any copy.
const ZERO_COPY_WITHIN: Duration = Duration::from_micros(250);

/// Whether large sends skip the copy into their link, which only Linux can. Over TCP with neither TLS
/// nor reconnection, the kernel gets their pages. Over shared memory, the receiver reads them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZeroCopy {
    /// Each link with a short round trip times both ways, and uses the quicker.
    #[default]
    Auto,
    /// Wherever it is possible.
    On,
    /// Never, so neither `vmsplice` nor `process_vm_readv` is called.
    Off,
}

pub struct TcpLink {
    socket: Socket,
    staging: Staging,
    zero_copy: ZeroCopySender,
    setting: ZeroCopy,
    trial: CopyTrial,
    is_body_large: bool,
    joined: Vec<u8>,
}

impl TcpLink {
    pub fn new(socket: Socket, setting: ZeroCopy) -> Self {
        let (staging, zero_copy, trial) = Default::default();
        Self {
            socket,
            staging,
            zero_copy,
            setting,
            trial,
            is_body_large: false,
            joined: Vec::with_capacity(JOIN_UP_TO),
        }
    }

    #[inline]
    fn uses_zero_copy(&self) -> bool {
        self.zero_copy.is_available()
            && match self.setting {
                ZeroCopy::Auto => self.trial.prefers_zero_copy() && self.is_near(),
                setting => setting == ZeroCopy::On,
            }
    }

    fn is_near(&self) -> bool {
        self.socket.round_trip() <= ZERO_COPY_WITHIN
    }

    /// Tells the trial of a write whose body had `len` bytes left.
    fn count(&mut self, head: &[u8], len: usize, taken: usize) -> usize {
        // Only the first write of a body has a head, and shows its whole length.
        self.is_body_large = len >= TRIED_FROM || self.is_body_large && head.is_empty();
        if self.is_body_large {
            self.trial.count(taken.saturating_sub(head.len()), Instant::now);
        }
        taken
    }

    fn copying(&self) -> String {
        match (self.zero_copy.refusal(), self.setting, self.trial.ratio()) {
            (_, ZeroCopy::Off, _) => "copies, as set".into(),
            (Some(refusal), ..) => format!("copies, since zero-copy failed: {refusal}"),
            (None, ZeroCopy::On, _) => "zero-copy, as set".into(),
            _ if !self.is_near() => "copies, since zero-copy would add a round trip".into(),
            (.., None) => "copies, and has not yet timed zero-copy".into(),
            (.., Some(ratio)) => {
                let choice = if self.uses_zero_copy() { "zero-copy" } else { "copies" };
                format!("{choice}, since zero-copy took {ratio:.2} of the time of copying")
            }
        }
    }
}

impl Link for TcpLink {
    fn capabilities(&self) -> Capabilities {
        let is_zero_copy_forced = self.setting == ZeroCopy::On;
        let least = if is_zero_copy_forced { ZERO_COPY_FROM } else { TRIED_FROM };
        let zero_copy_from = if self.uses_zero_copy() { least } else { usize::MAX };
        Capabilities { zero_copy_from, is_zero_copy_forced, ..Capabilities::socket(LinkKind::Tcp) }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if !self.flush()? {
            return Ok(0);
        }
        let head = &head[..head.len().min(MAX_TRANSFER)];
        let body = &body[..body.len().min(MAX_TRANSFER - head.len())];
        let taken = match (head, body) {
            ([], only) | (only, []) => self.socket.send(only),
            _ if head.len() + body.len() <= JOIN_UP_TO => {
                self.joined.clear();
                self.joined.extend_from_slice(head);
                self.joined.extend_from_slice(body);
                self.socket.send(&self.joined)
            }
            _ => self.socket.send_vectored(&[IoSlice::new(head), IoSlice::new(body)]),
        }?;
        Ok(self.count(head, body.len(), taken))
    }

    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        if body.len() == 0 {
            return self.write(head, &[]);
        }
        let taken = if self.flush()? { self.socket.send_raw(head, body)? } else { 0 };
        Ok(self.count(head, body.len(), taken))
    }

    fn write_zero_copy(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        if body.len() == 0 || !self.zero_copy.is_available() {
            return self.write_raw(head, body);
        }
        if !self.flush()? {
            return Ok(0);
        }
        let taken = self.zero_copy.send(&SockRef::from(&self.socket.stream), head, body)?;
        if self.zero_copy.is_available() {
            Ok(self.count(head, body.len(), taken))
        } else {
            Ok(taken + self.write_raw(&head[taken..], body)?)
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<bool> {
        self.zero_copy.flush(&SockRef::from(&self.socket.stream))
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        self.staging.peek(wanted, |room| self.socket.receive(room))
    }

    fn consume(&mut self, len: usize) {
        self.staging.consume(len);
    }

    fn read_raw(&mut self, into: RawBytes) -> io::Result<usize> {
        if self.staging.is_empty() && into.len() > 0 {
            return self.socket.receive_raw(into);
        }
        Ok(self.staging.move_to(into))
    }

    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        Some(&mut self.socket)
    }

    fn arm(&mut self, _writing: bool) -> bool {
        self.socket.arm()
    }

    fn check_host(&mut self) -> io::Result<()> {
        self.socket.check_host()
    }

    fn take_stream_dialler(&mut self) -> Option<StreamDialler> {
        self.socket.stream_dialler.take()
    }

    fn limit_unsent(&mut self, len: u32) {
        self.socket.limit_unsent(len);
    }

    fn round_trip(&self) -> Duration {
        self.socket.round_trip()
    }

    fn report(&self) -> LinkReport {
        self.socket.report(self.copying())
    }
}
