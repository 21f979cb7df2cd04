//! The ways to lose a peer.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use crate::wire;
use crate::wire::Malformed;

/// Why nothing more can be exchanged with a peer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Loss {
    /// It said goodbye.
    Left,
    /// Its connection ended with no goodbye: it has died, or has given us up.
    Closed,
    /// Its host stopped answering.
    Vanished {
        /// The operating system's words.
        error: String,
    },
    /// Nothing listens at its address any more, or another endpoint does.
    Refused {
        /// What was dialled.
        address: SocketAddr,
        /// The operating system's words.
        error: String,
    },
    /// No connection could be made, though the peer may be alive.
    Unreachable {
        /// What was dialled.
        address: SocketAddr,
        /// The operating system's words, or the handshake's.
        error: String,
    },
    /// It broke the protocol.
    Garbled {
        /// What was wrong.
        error: String,
    },
    /// It left because of a failure of its own.
    Quit {
        /// Its words.
        reason: String,
    },
}

wire!(enum Loss {
    0 => Left {},
    1 => Closed {},
    2 => Vanished { error },
    3 => Refused { address, error },
    4 => Unreachable { address, error },
    5 => Garbled { error },
    6 => Quit { reason },
});

impl Loss {
    /// The peer has said that it lost this endpoint.
    pub(crate) fn reported() -> Self {
        Self::Vanished { error: "it had lost its connection to this rank".to_owned() }
    }

    /// Whether the peer is known to be gone, rather than cut off.
    pub fn has_exited(&self) -> bool {
        matches!(self, Self::Left | Self::Quit { .. } | Self::Refused { .. })
    }
}

impl From<io::Error> for Loss {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if is_hang_up(&error) => Self::Closed,
            ErrorKind::InvalidData => Self::Garbled { error: error.to_string() },
            _ => Self::Vanished { error: error.to_string() },
        }
    }
}

impl From<Malformed> for Loss {
    fn from(error: Malformed) -> Self {
        Self::Garbled { error: error.to_string() }
    }
}

/// Whether the error says that the other end has closed the connection.
pub fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(
        error.kind(),
        UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected
    )
}
