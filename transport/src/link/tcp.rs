//! The link over plain TCP.

use std::io::{self, IoSlice};

use socket2::SockRef;

use super::socket::{MAX_TRANSFER, Socket};
use super::staging::Staging;
use super::{Link, LinkKind};
use crate::sys::Lender;

/// Up to this size, joining two parts costs less than having the kernel gather them.
const JOIN_UP_TO: usize = 2048;

/// From this size, lending pages saves more than its extra system calls cost.
const LEND_FROM: usize = 128 << 10;

pub struct TcpLink {
    socket: Socket,
    staging: Staging,
    lender: Lender,
    joined: Vec<u8>,
}

impl TcpLink {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            staging: Staging::default(),
            lender: Lender::default(),
            joined: Vec::with_capacity(JOIN_UP_TO),
        }
    }
}

impl Link for TcpLink {
    fn kind(&self) -> LinkKind {
        LinkKind::Tcp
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

    fn lends(&self, len: usize) -> bool {
        len >= LEND_FROM && self.lender.is_willing()
    }

    fn lend(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if body.is_empty() || !self.lender.is_willing() {
            return self.write(head, body);
        }
        if !self.flush()? {
            return Ok(0);
        }
        let taken = self.lender.lend(&SockRef::from(&self.socket.stream), head, body)?;
        if self.lender.is_willing() {
            Ok(taken)
        } else {
            Ok(taken + self.write(&head[taken..], body)?)
        }
    }

    #[inline]
    fn flush(&mut self) -> io::Result<bool> {
        self.lender.flush(&SockRef::from(&self.socket.stream))
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        self.staging.peek(wanted, |room| self.socket.receive(room))
    }

    fn consume(&mut self, len: usize) {
        self.staging.consume(len);
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.staging.read(into, |room| self.socket.receive(room))
    }

    fn socket(&mut self) -> Option<&mut mio::net::TcpStream> {
        Some(&mut self.socket.stream)
    }

    fn check_host(&mut self) -> io::Result<()> {
        self.socket.check_host()
    }
}
