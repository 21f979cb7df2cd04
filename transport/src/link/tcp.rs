//! The link over plain TCP.

use std::io::{self, IoSlice};
use std::net::SocketAddr;

use socket2::SockRef;

use super::socket::{MAX_TRANSFER, Socket};
use super::staging::Staging;
use super::{Capabilities, Link, LinkKind};
use crate::RawBytes;
use crate::sys::ZeroCopySender;

/// Up to this size, joining two parts costs less than having the kernel gather them.
const JOIN_UP_TO: usize = 2048;

/// From this size, zero-copy saves more than its extra system calls cost.
const ZERO_COPY_FROM: usize = 128 << 10;

pub struct TcpLink {
    socket: Socket,
    staging: Staging,
    zero_copy: ZeroCopySender,
    joined: Vec<u8>,
}

impl TcpLink {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            staging: Staging::default(),
            zero_copy: ZeroCopySender::default(),
            joined: Vec::with_capacity(JOIN_UP_TO),
        }
    }
}

impl Link for TcpLink {
    fn capabilities(&self) -> Capabilities {
        let zero_copy_from =
            if self.zero_copy.is_available() { ZERO_COPY_FROM } else { usize::MAX };
        Capabilities { zero_copy_from, ..Capabilities::socket(LinkKind::Tcp) }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if !self.flush()? {
            return Ok(0);
        }
        let head = &head[..head.len().min(MAX_TRANSFER)];
        let body = &body[..body.len().min(MAX_TRANSFER - head.len())];
        match (head, body) {
            ([], only) | (only, []) => self.socket.send(only),
            _ if head.len() + body.len() <= JOIN_UP_TO => {
                self.joined.clear();
                self.joined.extend_from_slice(head);
                self.joined.extend_from_slice(body);
                self.socket.send(&self.joined)
            }
            _ => self.socket.send_vectored(&[IoSlice::new(head), IoSlice::new(body)]),
        }
    }

    fn write_raw(&mut self, head: &[u8], body: RawBytes) -> io::Result<usize> {
        if body.len() == 0 {
            return self.write(head, &[]);
        }
        if self.flush()? { self.socket.send_raw(head, body) } else { Ok(0) }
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
            Ok(taken)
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
        Some(&mut self.socket.stream)
    }

    fn check_host(&mut self) -> io::Result<()> {
        self.socket.check_host()
    }

    fn peer_address(&self) -> Option<SocketAddr> {
        self.socket.stream.peer_addr().ok()
    }
}
