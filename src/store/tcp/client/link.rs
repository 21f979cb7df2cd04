//! One connection to a server.

use std::io;
use std::net::SocketAddr;

use allfold_transport::security::Role;
use bytes::Bytes;

use crate::store::tcp::connection::{Connection, Setup, violation};
use crate::store::tcp::protocol::{
    Dialect, FULL, HELLO, MAGIC, READY, Refusal, Request, Shape, WELCOME, parse_reply,
};
use crate::store::tcp::socket::Socket;

/// Few enough that their replies fit the socket's buffer while we are still writing.
const CHECKS_AT_ONCE: usize = 1024;

pub(super) enum Failure {
    Broken(io::Error),
    Refused(Refusal),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

/// Where a server was reached, and whose it is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Route {
    pub local: SocketAddr,
    pub server: SocketAddr,
    pub dialect: Dialect,
}

pub(super) struct Link {
    connection: Connection,
    pub route: Route,
}

impl Link {
    pub async fn open(server: SocketAddr, setup: &Setup) -> io::Result<Self> {
        let socket = Socket::dial(server, setup.peer_timeout).await?;
        let (local, server) = (socket.stream().local_addr()?, socket.stream().peer_addr()?);
        let mut connection = Connection::open(socket, Role::Caller, setup).await?;
        let greeting = [Request::Validate { magic: MAGIC }, Request::Ping { nonce: HELLO }];
        connection.send(&greeting.map(|request| request.encode()).concat()).await?;
        let parse = |input: &[u8]| parse_reply::<u32>(Dialect::PyTorch, input);
        let dialect = match connection.receive(parse, |_| Ok(())).await?.0 {
            Ok(WELCOME) => {
                connection.authenticate(Role::Caller, setup).await?;
                Dialect::Allfold
            }
            Ok(HELLO) if setup.secret.is_none() => Dialect::PyTorch,
            Ok(HELLO) => {
                let why = "this end has a job secret, which PyTorch's server cannot prove";
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
            }
            Ok(FULL) => {
                let parse = |input: &[u8]| parse_reply::<Bytes>(Dialect::PyTorch, input);
                let words = connection.receive(parse, |_| Ok(())).await?.0.unwrap_or_default();
                let why = format!("the server has no room: {}", String::from_utf8_lossy(&words));
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
            }
            _ => return Err(violation("what listens there is not a store, or it expects TLS")),
        };
        Ok(Self { connection, route: Route { local, server, dialect } })
    }

    pub async fn send(&mut self, request: &[u8]) -> Result<(), Failure> {
        Ok(self.connection.send(request).await?)
    }

    /// The next reply. Cancelling this loses nothing.
    pub async fn reply<T: Shape>(&mut self) -> Result<T, Failure> {
        let dialect = self.route.dialect;
        let parse = |input: &[u8]| parse_reply(dialect, input);
        self.connection.receive(parse, |_| Ok(())).await?.0.map_err(Failure::Refused)
    }

    /// Ends a wait that has had no reply, and says of each of its keys whether it exists.
    pub async fn give_up_wait(&mut self, keys: &[Vec<u8>]) -> Result<Vec<bool>, Failure> {
        self.send(&Request::CancelWait.encode()).await?;
        if self.reply::<u8>().await? == READY {
            // The wait ended first, and that stands even if the server has left since. A broken
            // link fails its next call.
            let _ = self.reply::<u8>().await;
            return Ok(vec![true; keys.len()]);
        }
        let mut present = Vec::with_capacity(keys.len());
        for batch in keys.chunks(CHECKS_AT_ONCE) {
            let checks = batch.iter().flat_map(|key| Request::Check { keys: vec![key] }.encode());
            self.send(&checks.collect::<Vec<_>>()).await?;
            for _ in batch {
                present.push(self.reply::<u8>().await? == READY);
            }
        }
        Ok(present)
    }
}
