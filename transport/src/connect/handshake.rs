//! The records that two endpoints exchange before a connection becomes a link.
//!
//! ```text
//! caller: preamble, Greeting
//! callee: preamble, Reception
//!         TLS starts, if both have it; then the challenge, if either has a secret
//! caller: Request
//! callee: Answer
//! ```
//!
//! The preamble is the same in every version. Each record follows its length, a `u32`.
//!
//! The callee commits to the link when it sends the last record. So it may close a slow connection at
//! any earlier point, and the caller then dials again. The caller never gives up on a slow callee.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::link::RingsHandle;
use crate::wire::{Malformed, Wire};
use crate::{EndpointId, EndpointInfo, wire};

/// The version of the whole protocol between ranks. Both ends must have the same version.
pub const VERSION: u32 = 2;

const MAGIC: [u8; 8] = *b"allfold\0";
const MAX_RECORD: usize = 16 << 10;

/// Whether an endpoint requires TLS, a secret, and RDMA between hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Protection(u8);

wire!(struct Protection { 0 });

impl Protection {
    pub(super) fn new(tls: bool, secret: bool, rdma: bool) -> Self {
        Self(u8::from(tls) | u8::from(secret) << 1 | u8::from(rdma) << 2)
    }

    pub(super) fn has_tls(self) -> bool {
        self.0 & 1 != 0
    }

    pub(super) fn has_secret(self) -> bool {
        self.0 & 2 != 0
    }

    pub(super) fn has_rdma(self) -> bool {
        self.0 & 4 != 0
    }
}

/// The caller's first record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Greeting {
    /// Only members of the callee's job know this.
    pub(super) callee: EndpointId,
    pub(super) protection: Protection,
}

wire!(struct Greeting { callee, protection });

/// The callee's first record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reception {
    /// The callee is the endpoint that the greeting named.
    Proceed {
        /// What the callee requires.
        protection: Protection,
    },
    /// The callee is another endpoint, and does not reveal its id.
    Stranger,
    /// The callee is the right endpoint, but has no descriptor for the connection.
    Unable {
        /// The operating system's error.
        why: String,
    },
}

wire!(enum Reception { 0 => Proceed { protection }, 1 => Stranger {}, 2 => Unable { why } });

/// The caller's last record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub(super) caller: EndpointInfo,
    /// Zero for the first link.
    pub(super) stream: u32,
    /// Rises when the caller loses the callee, which may not have noticed.
    pub(super) generation: u32,
    pub(super) shared_memory: Option<RingsHandle>,
    pub(super) purpose: Purpose,
}

wire!(struct Request { caller, stream, generation, shared_memory, purpose });

/// What a connection is for. A session is the series of connections of one resumable link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A new link or stream, which a reset ends.
    Open,
    /// A new link or stream, which is resumable if the callee agrees.
    OpenSession { session: u128 },
    /// It is the session's connection with this number.
    Resume { session: u128, connection: u64 },
    /// It only says that this connection of the session has ended.
    ReportReset { session: u128, connection: u64 },
}

wire!(enum Purpose {
    0 => Open {},
    1 => OpenSession { session },
    2 => Resume { session, connection },
    3 => ReportReset { session, connection },
});

/// The callee's last record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// This connection is now a link.
    Linked,
    /// The offered memory is now a link, and this connection carries its wake-ups.
    Shared,
    /// Both ends dialled at once, and the callee's connection is the one to keep.
    SimultaneousOpen,
    /// The callee wants no link.
    Gone,
    /// The callee has lost the caller for good.
    Rejected,
    /// This connection is now the first of a resumable link.
    Resumable,
    /// The callee cannot make its end of an RDMA link.
    Unable {
        /// The cause, and what to do about it.
        why: String,
    },
}

wire!(enum Answer {
    0 => Linked {},
    1 => Shared {},
    2 => SimultaneousOpen {},
    3 => Gone {},
    4 => Rejected {},
    5 => Resumable {},
    6 => Unable { why },
});

pub(super) fn preamble() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Reads a preamble, and returns its version. Other bytes are `InvalidData`.
pub async fn read_preamble(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<u32> {
    let mut magic = [0; MAGIC.len()];
    stream.read_exact(&mut magic).await?;
    if magic != MAGIC {
        return Err(Malformed("the other end does not speak allfold's protocol").into());
    }
    stream.read_u32_le().await
}

/// Reads a record, and nothing past it. Other bytes are `InvalidData`.
pub async fn read_record<T: Wire>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let len = stream.read_u32_le().await? as usize;
    if len > MAX_RECORD {
        return Err(Malformed("a handshake record is longer than 16 KiB").into());
    }
    let mut bytes = vec![0; len];
    stream.read_exact(&mut bytes).await?;
    Ok(T::decode(&bytes)?)
}

/// Sends `before` and then `record`, in one write.
pub(super) async fn write_record(
    stream: &mut (impl AsyncWrite + Unpin),
    mut before: Vec<u8>,
    record: &impl Wire,
) -> io::Result<()> {
    record.encode().put(&mut before);
    stream.write_all(&before).await?;
    stream.flush().await
}

/// Fails unless the other end's version is ours.
pub(super) fn check_version(theirs: u32) -> io::Result<()> {
    if theirs == VERSION {
        return Ok(());
    }
    let why = format!(
        "the other end speaks protocol version {theirs}, and this end version {VERSION}: \
         give every rank the same release of allfold"
    );
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::assert_golden;

    /// The usual handshake is pinned whole, on a socket, in the crate's network tests.
    #[test]
    fn the_other_turns_have_their_golden_bytes() {
        let bits = [0, 1, 2].map(|bit| Protection::new(bit == 0, bit == 1, bit == 2).0);
        assert_eq!(bits, [1, 2, 4]);
        assert_golden::<Reception>("01", "Stranger");
        assert_golden::<Reception>("02 02000000 6e6f", r#"Unable { why: "no" }"#);
        for (byte, answer) in [
            ("01", "Shared"),
            ("02", "SimultaneousOpen"),
            ("03", "Gone"),
            ("04", "Rejected"),
            ("05", "Resumable"),
            ("06 02000000 6e6f", r#"Unable { why: "no" }"#),
        ] {
            assert_golden::<Answer>(byte, answer);
        }
        let session = "05000000000000000000000000000000";
        assert_golden::<Purpose>(&format!("01 {session}"), "OpenSession { session: 5 }");
        for (byte, name) in [("02", "Resume"), ("03", "ReportReset")] {
            assert_golden::<Purpose>(
                &format!("{byte} {session} 0600000000000000"),
                &format!("{name} {{ session: 5, connection: 6 }}"),
            );
        }
        assert_golden::<RingsHandle>(
            "0100000000000000 02000000 03000000 04000000000000000000000000000000 05000000",
            "RingsHandle { memory: ShmHandle { place: Place { name: 1, pid: 2, descriptor: 3 }, \
             nonce: 4 }, bulk: 5 }",
        );
    }
}
