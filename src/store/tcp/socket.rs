//! A TCP stream that notices a vanished host, and that forked children do not keep open.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use allfold_transport::sys::{ForkGuard, keep_alive};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::store::sys::limit_retransmission;

pub(super) struct Socket {
    // First, so that it is dropped first.
    _guard: ForkGuard,
    stream: TcpStream,
}

impl Socket {
    pub fn new(stream: TcpStream, peer_timeout: Duration) -> io::Result<Self> {
        let socket = Self { _guard: ForkGuard::new(&stream), stream };
        socket.stream.set_nodelay(true)?;
        keep_alive(&socket.stream, peer_timeout)?;
        Ok(socket)
    }

    pub async fn dial(address: SocketAddr, peer_timeout: Duration) -> io::Result<Self> {
        // The system would try for minutes, and a client dials again whenever a wait is given up.
        let stream = timeout(peer_timeout, TcpStream::connect(address)).await??;
        if stream.local_addr()? == stream.peer_addr()? {
            // With nothing listening, the kernel may pick that very port for our end, and connect
            // it to itself. A reset frees the port for the server at once.
            SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        limit_retransmission(SockRef::from(&stream), peer_timeout)?;
        Self::new(stream, peer_timeout)
    }

    pub fn stream(&self) -> &TcpStream {
        &self.stream
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
