//! The callee's side of the handshake.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::ConnectionHandler;
use super::channel::{Carrier, Channel, Connection};
use super::endpoint::{Endpoint, or_tcp};
use super::handshake::{
    Answer, Greeting, Protection, Reception, Request, check_version, preamble, read_preamble,
    read_record, write_record,
};
use crate::EndpointId;
use crate::engine::Admission;
use crate::link::Rings;
use crate::security::Role;

/// Reads and answers the greeting. Fails if it names another endpoint, or in a `shortage` of
/// descriptors, whose reason the caller is then sent.
pub async fn hear_greeting(
    endpoint: &Endpoint,
    connection: &mut Connection,
    shortage: Option<String>,
) -> io::Result<Protection> {
    let stream = &mut connection.stream;
    let (reception, error) = match check_version(read_preamble(stream).await?) {
        Err(error) => (Reception::Stranger, error),
        Ok(()) => match (read_record(stream).await?, shortage) {
            (Greeting { callee, .. }, _) if callee != endpoint.config.id => {
                (Reception::Stranger, io::Error::other("it asked for another endpoint"))
            }
            (_, Some(why)) => {
                tracing::warn!("cannot take a rank's connection: {why}");
                (Reception::Unable { why: why.clone() }, io::Error::other(why))
            }
            (Greeting { protection, .. }, None) => {
                let reception = Reception::Proceed { protection: endpoint.protection() };
                return write_record(stream, preamble(), &reception).await.map(|()| protection);
            }
        },
    };
    write_record(stream, preamble(), &reception).await?;
    linger(connection).await;
    Err(error)
}

/// Runs the handshake that follows the greeting, and gives the link to the handler.
pub async fn answer(
    endpoint: &Endpoint,
    mut connection: Connection,
    from: SocketAddr,
    theirs: Protection,
) {
    match negotiate(endpoint, &mut connection, theirs).await {
        Ok(None) => {}
        Ok(Some((welcome, carrier))) => match connection.into_link(carrier) {
            Ok(link) if welcome.is_first => {
                let caller = welcome.keep();
                endpoint.allow_streams(caller);
                endpoint.handler.attach(caller, link);
            }
            Ok(link) => endpoint.handler.attach_stream(welcome.keep(), link),
            Err(error) => tracing::debug!(%from, "a new link broke: {error}"),
        },
        Err(error) => {
            tracing::info!(%from, "a caller's handshake failed: {error}");
            linger(&mut connection).await;
        }
    }
}

async fn negotiate<'a>(
    endpoint: &'a Endpoint,
    connection: &mut Connection,
    theirs: Protection,
) -> io::Result<Option<(Welcome<'a>, Carrier)>> {
    let mut channel =
        Channel::secure(&mut connection.stream, endpoint, Role::Callee, endpoint.config.id, theirs)
            .await?;
    let Request { caller, stream, shared_memory } = read_record(&mut channel.stream()).await?;
    let is_first = stream == 0;
    let admission = match is_first {
        true => endpoint.handler.admit(&caller),
        false if endpoint.take_stream(caller.id) => Admission::Welcome,
        false => Admission::Gone,
    };
    let welcome = (admission == Admission::Welcome).then(|| Welcome {
        handler: &*endpoint.handler,
        caller: caller.id,
        is_first,
    });
    let rings = shared_memory
        .filter(|_| is_first && welcome.is_some() && endpoint.may_share_memory_with(&caller))
        .and_then(|handle| or_tcp(Rings::open(&handle), &caller));
    let answer = match admission {
        Admission::Welcome if rings.is_some() => Answer::Shared,
        Admission::Welcome => Answer::Linked,
        Admission::SimultaneousOpen => Answer::SimultaneousOpen,
        Admission::Gone => Answer::Gone,
        Admission::Rejected => Answer::Rejected,
    };
    write_record(&mut channel.stream(), Vec::new(), &answer).await?;
    Ok(welcome.map(|welcome| (welcome, channel.into_carrier(rings))))
}

/// An admitted caller. Dropping this without `keep` tells the handler that the handshake failed.
struct Welcome<'a> {
    handler: &'a dyn ConnectionHandler,
    caller: EndpointId,
    is_first: bool,
}

impl Welcome<'_> {
    fn keep(self) -> EndpointId {
        std::mem::ManuallyDrop::new(self).caller
    }
}

impl Drop for Welcome<'_> {
    fn drop(&mut self) {
        if self.is_first {
            self.handler.abandon(self.caller);
        }
    }
}

/// Waits for the caller to hang up. Closing with its bytes unread would reset the connection, and
/// the caller might never learn why it was turned away.
async fn linger(connection: &mut Connection) {
    let _ = connection.stream.shutdown().await;
    let _ =
        tokio::io::copy(&mut (&mut connection.stream).take(64 << 10), &mut tokio::io::sink()).await;
}
