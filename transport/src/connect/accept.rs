//! Accepts connections, so that strays cannot crowd out ranks.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::answer::{answer, hear_greeting};
use super::channel::Connection;
use super::endpoint::Endpoint;
use super::pending::Pending;
use crate::sys::{self, ForkGuard};

/// Connections that have not yet named this endpoint. A rank leaves them with its first bytes.
const MAX_STRANGERS: usize = 64;
/// Connections that have, and are in the rest of the handshake.
const MAX_CALLERS: usize = 1024;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

pub struct Listener {
    _guard: ForkGuard,
    socket: TcpListener,
    pub address: SocketAddr,
    /// A descriptor to give up when they run out, so that a caller is told and not left waiting.
    spare: Option<Socket>,
}

impl Listener {
    pub fn new(socket: std::net::TcpListener) -> io::Result<Self> {
        let (guard, address) = (ForkGuard::new(&socket), socket.local_addr()?);
        let socket = TcpListener::from_std(socket)?;
        let mut listener = Self { _guard: guard, socket, address, spare: None };
        listener.keep_a_spare()?;
        Ok(listener)
    }

    fn keep_a_spare(&mut self) -> io::Result<()> {
        if self.spare.is_none() {
            self.spare = Some(Socket::new(Domain::for_address(self.address), Type::STREAM, None)?);
        }
        Ok(())
    }
}

pub async fn accept_all(endpoint: Arc<Endpoint>, mut listener: Listener) {
    let mut strangers = Pending::new(MAX_STRANGERS);
    let callers = Arc::new(Mutex::new(Pending::new(MAX_CALLERS)));
    loop {
        let (stream, from) = match listener.socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::debug!("cannot accept a connection: {}", sys::explain(&error));
                // The pause comes first so that ranks among the strangers can show themselves.
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                if sys::descriptor_shortage(&error).is_some() {
                    if strangers.evict_all() {
                        tokio::task::yield_now().await;
                    } else {
                        listener.spare = None;
                    }
                }
                continue;
            }
        };
        let trouble = listener.keep_a_spare().err().map(|error| sys::explain(&error));
        let Ok(mut connection) = Connection::new(stream, endpoint.config.peer_timeout) else {
            continue;
        };
        let (endpoint, callers) = (endpoint.clone(), callers.clone());
        strangers.spawn(async move {
            match hear_greeting(&endpoint, &mut connection, trouble).await {
                Ok(theirs) => {
                    let mut callers = callers.lock().unwrap_or_else(PoisonError::into_inner);
                    callers.spawn(async move { answer(&endpoint, connection, from, theirs).await });
                }
                Err(error) => tracing::debug!(%from, "turned a connection away: {error}"),
            }
        });
        // Lets the newcomer speak before a flood can evict it.
        tokio::task::yield_now().await;
    }
}
