//! A connection during its handshake, and how it becomes a link.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::endpoint::Endpoint;
use super::handshake::Protection;
use crate::link::{
    Link, RdmaEnd, RdmaLink, Rings, ShmLink, Socket, StreamDialler, TcpLink, ZeroCopy,
};
use crate::security::{Role, TlsStream, authenticate, channel_binding};
use crate::sys::ForkGuard;
use crate::{EndpointId, sys};

/// A TCP connection that is not yet a link.
pub struct Connection {
    _guard: ForkGuard,
    pub stream: TcpStream,
    peer_timeout: Duration,
}

impl Connection {
    pub fn new(stream: TcpStream, peer_timeout: Duration) -> io::Result<Self> {
        let guard = ForkGuard::new(&stream);
        stream.set_nodelay(true)?;
        sys::keep_alive(&stream, peer_timeout)?;
        Ok(Self { _guard: guard, stream, peer_timeout })
    }

    pub fn local_address(&self) -> Option<IpAddr> {
        self.stream.local_addr().ok().map(|address| address.ip())
    }

    pub fn into_link(
        self,
        carrier: Carrier,
        zero_copy: ZeroCopy,
        stream_dialler: Option<StreamDialler>,
    ) -> io::Result<Box<dyn Link>> {
        let socket = Socket::new(self.stream.into_std()?, self.peer_timeout, stream_dialler)?;
        Ok(match carrier {
            Carrier::Tcp => Box::new(TcpLink::new(socket, zero_copy)),
            Carrier::SharedMemory(rings) => Box::new(ShmLink::new(socket, rings, zero_copy)),
            #[cfg(feature = "tls")]
            Carrier::Tls(session) => Box::new(crate::link::TlsLink::new(socket, *session)),
        })
    }
}

/// With an RDMA end, `link` becomes its out-of-band link, which survives a reset if it is resumable.
pub fn over_rdma(end: Option<RdmaEnd>, link: Box<dyn Link>) -> Box<dyn Link> {
    match end {
        Some(end) => Box::new(RdmaLink::new(end, link)),
        None => link,
    }
}

/// The kind of link that a handshake chose.
pub enum Carrier {
    Tcp,
    SharedMemory(Rings),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::rustls::Connection>),
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// A connection whose other end has passed the TLS and secret checks that this end requires.
pub enum Channel<'a> {
    Plain(&'a mut TcpStream),
    Tls(Box<TlsStream<&'a mut TcpStream>>),
}

impl<'a> Channel<'a> {
    pub async fn secure(
        stream: &'a mut TcpStream,
        endpoint: &Endpoint,
        role: Role,
        callee: EndpointId,
        theirs: Protection,
    ) -> io::Result<Self> {
        let mismatch = |what, theirs| {
            let which = if theirs { "the other end" } else { "this end" };
            let why = format!("only {which} uses {what}: configure it on every rank, or on none");
            Err(io::Error::new(io::ErrorKind::PermissionDenied, why))
        };
        if theirs.has_rdma() != endpoint.protection().has_rdma() {
            return mismatch("RDMA", theirs.has_rdma());
        }
        let mut channel = match (&endpoint.tls, theirs.has_tls(), role) {
            (None, false, _) => Self::Plain(stream),
            (Some(tls), true, Role::Caller) => Self::Tls(Box::new(tls.connect(stream).await?)),
            (Some(tls), true, Role::Callee) => Self::Tls(Box::new(tls.accept(stream).await?)),
            (_, theirs, _) => return mismatch("TLS", theirs),
        };
        let secret = endpoint.config.secret.as_ref();
        if secret.is_some() || theirs.has_secret() {
            // Naming the callee keeps a proof from being relayed to another endpoint.
            let purpose = format!("allfold link to {:032x}", callee.0);
            let binding = match &channel {
                Self::Plain(_) => Vec::new(),
                Self::Tls(stream) => channel_binding(stream)?,
            };
            authenticate(&mut channel.stream(), role, secret, &purpose, &binding).await?;
        }
        Ok(channel)
    }

    pub fn stream(&mut self) -> &mut dyn Stream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream,
        }
    }

    pub fn into_carrier(self, shared: Option<Rings>) -> Carrier {
        match (shared, self) {
            (Some(rings), _) => Carrier::SharedMemory(rings),
            #[cfg(feature = "tls")]
            (None, Self::Tls(stream)) => Carrier::Tls(Box::new(match *stream {
                TlsStream::Client(stream) => stream.into_inner().1.into(),
                TlsStream::Server(stream) => stream.into_inner().1.into(),
            })),
            (None, _) => Carrier::Tcp,
        }
    }
}
