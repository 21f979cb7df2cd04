//! The link over TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::time::Duration;

use tokio_rustls::rustls::Connection;

use super::socket::Socket;
use super::staging::Staging;
use super::{Capabilities, Link, LinkKind, LinkReport, StreamDialler};
use crate::RawBytes;

/// How many encrypted bytes one system call may bring. Left to itself, rustls asks for 4 KiB.
const RECEIVE: usize = 64 << 10;

pub struct TlsLink {
    session: Session,
    plain: Staging,
}

struct Session {
    socket: Socket,
    connection: Connection,
    encrypted: Staging,
}

impl TlsLink {
    /// Carries on with `connection`, and with whatever it has already received.
    pub fn new(socket: Socket, connection: Connection) -> Self {
        Self {
            session: Session { socket, connection, encrypted: Staging::default() },
            plain: Staging::default(),
        }
    }
}

impl Session {
    /// Decrypts into `into`, which must not be empty.
    fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.connection.reader().read(into) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            let mut encrypted = self.encrypted.peek(RECEIVE, |room| self.socket.receive(room))?;
            if encrypted.is_empty() {
                return Ok(0);
            }
            let taken = self.connection.read_tls(&mut encrypted)?;
            self.encrypted.consume(taken);
            self.connection
                .process_new_packets()
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
    }
}

struct Sink<'a>(&'a Socket);

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Link for TlsLink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::socket(LinkKind::Tls)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> io::Result<usize> {
        if !self.flush()? {
            return Ok(0);
        }
        let taken = self
            .session
            .connection
            .writer()
            .write_vectored(&[IoSlice::new(head), IoSlice::new(body)])?;
        self.flush()?;
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<bool> {
        let Session { socket, connection, .. } = &mut self.session;
        while connection.wants_write() {
            if connection.write_tls(&mut Sink(socket))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn peek(&mut self, wanted: usize) -> io::Result<&[u8]> {
        self.plain.peek(wanted, |room| self.session.receive(room))
    }

    fn consume(&mut self, len: usize) {
        self.plain.consume(len);
    }

    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.plain.is_empty() && !into.is_empty() {
            return self.session.receive(into);
        }
        // SAFETY: the slice outlives the call.
        Ok(self.plain.move_to(unsafe { RawBytes::new(into.as_mut_ptr(), into.len()) }))
    }

    fn source(&mut self) -> Option<&mut dyn mio::event::Source> {
        Some(&mut self.session.socket)
    }

    fn arm(&mut self, _writing: bool) -> bool {
        self.session.socket.arm()
    }

    fn check_host(&mut self) -> io::Result<()> {
        self.session.socket.check_host()
    }

    fn take_stream_dialler(&mut self) -> Option<StreamDialler> {
        self.session.socket.stream_dialler.take()
    }

    fn limit_unsent(&mut self, len: u32) {
        self.session.socket.limit_unsent(len);
    }

    fn round_trip(&self) -> Duration {
        self.session.socket.round_trip()
    }

    fn report(&self) -> LinkReport {
        self.session.socket.report("copies, to encrypt".into())
    }
}
