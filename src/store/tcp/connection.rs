//! Either end of a store's connection, under TLS or not.

use std::io;
use std::time::Duration;

use allfold_transport::security::{Role, Secret, TlsContext, authenticate, channel_binding};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::TcpStoreOptions;
use super::protocol::{PURPOSE, Parsed, Unparsed};
use super::socket::Socket;

const SMALLEST_READ: usize = 512;

/// What either end makes its connections with.
pub(super) struct Setup {
    pub secret: Option<Secret>,
    pub tls: Option<TlsContext>,
    pub peer_timeout: Duration,
}

impl Setup {
    pub fn new(options: &TcpStoreOptions) -> io::Result<Self> {
        let tls = options.tls.as_ref().map(TlsContext::load).transpose()?;
        Ok(Self { secret: options.secret.clone(), tls, peer_timeout: options.peer_timeout })
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// Reads may be cancelled: what has come stays in `input`.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    /// Empty without TLS.
    binding: Vec<u8>,
    input: BytesMut,
}

impl Connection {
    pub async fn open(socket: Socket, role: Role, setup: &Setup) -> io::Result<Self> {
        let input = BytesMut::new();
        let stream = match (&setup.tls, role) {
            (None, _) => return Ok(Self { stream: Box::new(socket), binding: Vec::new(), input }),
            (Some(tls), Role::Caller) => tls.connect(socket).await?,
            (Some(tls), Role::Callee) => tls.accept(socket).await?,
        };
        Ok(Self { binding: channel_binding(&stream)?, stream: Box::new(stream), input })
    }

    pub async fn authenticate(&mut self, role: Role, setup: &Setup) -> io::Result<()> {
        if !self.input.is_empty() {
            return Err(violation("bytes came before the proof of the secret"));
        }
        authenticate(&mut self.stream, role, setup.secret.as_ref(), PURPOSE, &self.binding).await
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Whether `expected` comes next. It reads no further than the first difference.
    pub async fn continues_with(&mut self, expected: &[u8]) -> io::Result<bool> {
        while self.input.len() < expected.len() && expected.starts_with(&self.input) {
            self.fill(self.input.len() + 1).await?;
        }
        Ok(self.input.starts_with(expected))
    }

    /// Takes the next message, and its bytes. `permit` is asked before the input grows to a length.
    pub async fn receive<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Parsed<T>,
        mut permit: impl FnMut(usize) -> io::Result<()>,
    ) -> io::Result<(T, Bytes)> {
        loop {
            let needed = match parse(&self.input) {
                Ok((message, length)) => return Ok((message, self.take(length))),
                Err(Unparsed::Incomplete(needed)) => needed,
                Err(Unparsed::Invalid(complaint)) => return Err(violation(complaint)),
            };
            permit(needed)?;
            self.fill(needed).await?;
        }
    }

    /// Takes `length` bytes that have already come.
    pub fn take(&mut self, length: usize) -> Bytes {
        let taken = self.input.split_to(length).freeze();
        if length > SMALLEST_READ {
            // Otherwise an idle connection would keep its largest message's memory.
            self.input = BytesMut::from(&self.input[..]);
        }
        taken
    }

    async fn fill(&mut self, needed: usize) -> io::Result<()> {
        while self.input.len() < needed {
            self.input.reserve((needed - self.input.len()).max(SMALLEST_READ));
            if self.stream.read_buf(&mut self.input).await? == 0 {
                let closed = "the other end closed the connection";
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, closed));
            }
        }
        Ok(())
    }
}

/// The error for an end that does not follow the protocol.
pub(super) fn violation(complaint: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, complaint)
}
