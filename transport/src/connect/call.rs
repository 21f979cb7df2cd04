//! The caller's side of the handshake.

use std::io::{self, ErrorKind};

use super::channel::{Channel, Connection};
use super::endpoint::{Endpoint, or_tcp};
use super::handshake::{
    Answer, Greeting, Protection, Purpose, Reception, Request, check_version, preamble,
    read_preamble, read_record, write_record,
};
use crate::link::{Link, RdmaEnd, Rings, StreamDialler};
use crate::security::Role;
use crate::wire::Malformed;
use crate::{EndpointInfo, is_hang_up, log};

/// Why a connection did not become a link.
pub enum HandshakeError {
    /// Something else listens at the address.
    Stranger(String),
    /// The connection ended before the callee had sent anything.
    Unanswered,
    /// The connection ended later in the handshake.
    CutOff,
    /// Both ends dialled at once, and the callee's connection is the one to keep.
    SimultaneousOpen,
    /// The callee wants no link.
    Gone,
    /// Trying again would not help.
    Failed(io::Error),
}

/// One of the connections from `me` to `peer`.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub endpoint: &'a Endpoint,
    pub me: &'a EndpointInfo,
    pub peer: &'a EndpointInfo,
    pub stream: usize,
    pub purpose: Purpose,
    /// Makes the new link's means to open more streams, if it may.
    pub stream_dialler: &'a (dyn Fn() -> Option<StreamDialler> + Sync),
}

/// What a handshake has made.
pub struct Linked {
    pub link: Box<dyn Link>,
    /// The callee has made its end resumable.
    pub is_resumable: bool,
    pub rdma: Option<RdmaEnd>,
}

impl Call<'_> {
    /// Waits for as long as the callee takes, since its process may only be stopped.
    pub async fn shake_hands(self, mut connection: Connection) -> Result<Linked, HandshakeError> {
        self.endpoint.handler.dial_accepted(self.peer.id);
        match self.greet(&mut connection).await {
            Ok(Reception::Proceed { protection }) => {
                match self.request(connection, protection).await {
                    Ok(outcome) => outcome,
                    Err(error) if is_hang_up(&error) => Err(HandshakeError::CutOff),
                    Err(error) => Err(HandshakeError::Failed(error)),
                }
            }
            Ok(Reception::Stranger) => {
                Err(HandshakeError::Stranger("another endpoint listens there".to_owned()))
            }
            Ok(Reception::Unable { why }) => Err(HandshakeError::Failed(io::Error::other(
                format!("the other end can take no connection: {why}"),
            ))),
            Err(error) if is_hang_up(&error) => Err(HandshakeError::Unanswered),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Err(HandshakeError::Stranger(error.to_string()))
            }
            Err(error) => Err(HandshakeError::Failed(error)),
        }
    }

    async fn greet(self, connection: &mut Connection) -> io::Result<Reception> {
        let greeting = Greeting { callee: self.peer.id, protection: self.endpoint.protection() };
        write_record(&mut connection.stream, preamble(), &greeting).await?;
        check_version(read_preamble(&mut connection.stream).await?)?;
        read_record(&mut connection.stream).await
    }

    async fn request(
        self,
        mut connection: Connection,
        theirs: Protection,
    ) -> io::Result<Result<Linked, HandshakeError>> {
        let Self { endpoint, me, peer, stream, purpose, stream_dialler } = self;
        let is_first =
            stream == 0 && matches!(purpose, Purpose::Open | Purpose::OpenSession { .. });
        let local = connection.local_address();
        let mut channel =
            Channel::secure(&mut connection.stream, endpoint, Role::Caller, peer.id, theirs)
                .await?;
        let generation = if is_first { endpoint.handler.may_ask(peer.id) } else { Some(0) };
        let Some(generation) = generation else { return Ok(Err(HandshakeError::SimultaneousOpen)) };
        let rdma = if is_first { endpoint.open_rdma(peer, local)? } else { None };
        let offers = is_first && endpoint.may_share_memory_with(peer);
        let create = || or_tcp(Rings::create(endpoint.handler.endpoints_on_host()), peer);
        let (rings, shared_memory, invitation) = match offers.then(create).flatten() {
            Some((rings, handle, invitation)) => (Some(rings), Some(handle), Some(invitation)),
            None => (None, None, None),
        };
        let request = Request {
            caller: me.clone(),
            stream: stream as u32,
            generation,
            shared_memory,
            purpose,
        };
        write_record(&mut channel.stream(), Vec::new(), &request).await?;
        let answer = read_record(&mut channel.stream()).await?;
        let shared = match answer {
            Answer::Linked | Answer::Resumable => None,
            Answer::Shared => {
                Some(rings.ok_or(Malformed("the other end took memory that was not offered"))?)
            }
            Answer::SimultaneousOpen => return Ok(Err(HandshakeError::SimultaneousOpen)),
            Answer::Gone => return Ok(Err(HandshakeError::Gone)),
            Answer::Rejected => return Err(io::Error::other("it has given this rank up for lost")),
            Answer::Unable { why } => {
                return Err(io::Error::other(format!("at the other end, {why}")));
            }
        };
        if invitation.is_some() && shared.is_none() {
            log!(
                INFO,
                host = peer.host,
                pid = peer.pid,
                "using TCP to a peer: it did not take our shared memory"
            );
        }
        let carrier = channel.into_carrier(shared);
        let link = connection.into_link(carrier, endpoint.config.zero_copy, stream_dialler())?;
        Ok(Ok(Linked { link, is_resumable: answer == Answer::Resumable, rdma }))
    }
}
