//! The callee's side of the handshake.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::ConnectionHandler;
use super::channel::{Carrier, Channel, Connection, over_rdma};
use super::dial::make_resumable;
use super::endpoint::{Endpoint, or_tcp};
use super::handshake::{
    Answer, Greeting, Protection, Purpose, Reception, Request, check_version, preamble,
    read_preamble, read_record, write_record,
};
use super::session::Session;
use crate::engine::Admission;
use crate::link::{RdmaEnd, Rings};
use crate::security::Role;
use crate::{EndpointId, log};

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
                log!(WARN, "cannot take a rank's connection: {why}");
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
    endpoint: &Arc<Endpoint>,
    mut connection: Connection,
    from: SocketAddr,
    theirs: Protection,
) {
    let (accepted, carrier) = match negotiate(endpoint, &mut connection, theirs).await {
        Ok((Some(accepted), carrier)) => (accepted, carrier),
        Ok((None, _)) => return,
        Err(error) => {
            log!(INFO, %from, "a caller's handshake failed: {error}");
            return linger(&mut connection).await;
        }
    };
    let mut link = match connection.into_link(carrier, endpoint.config.zero_copy, None) {
        Ok(link) => link,
        Err(error) => return log!(DEBUG, %from, "a new link broke: {error}"),
    };
    match accepted {
        Accepted::Resumed(session, connection) => session.resume(connection, link),
        Accepted::Opened { welcome, stream, session, rdma } => {
            let caller = welcome.keep();
            if let Some(session) = session {
                link =
                    make_resumable(endpoint, (session, caller, Role::Callee), stream, None, link);
            }
            if stream == 0 {
                endpoint.allow_streams(caller);
                endpoint.handler.attach(caller, over_rdma(rdma, link));
            } else {
                endpoint.handler.attach_stream(caller, link);
            }
        }
    }
}

/// What a connection becomes.
enum Accepted<'a> {
    /// A link or a stream, which is resumable if it has a session.
    Opened { welcome: Welcome<'a>, stream: usize, session: Option<u128>, rdma: Option<RdmaEnd> },
    /// The session's connection with this number.
    Resumed(Arc<Session>, u64),
}

async fn negotiate<'a>(
    endpoint: &'a Endpoint,
    connection: &mut Connection,
    theirs: Protection,
) -> io::Result<(Option<Accepted<'a>>, Carrier)> {
    let local = connection.local_address();
    let mut channel =
        Channel::secure(&mut connection.stream, endpoint, Role::Callee, endpoint.config.id, theirs)
            .await?;
    let request: Request = read_record(&mut channel.stream()).await?;
    let find = |session, role| endpoint.sessions.find(session, request.caller.id, role);
    let known = |is_known| if is_known { Answer::Linked } else { Answer::Gone };
    let (answer, accepted, rings) = match request.purpose {
        Purpose::Open => open(endpoint, &request, local, None),
        // A reset destroyed our first answer. The caller will find this connection closed, and resume.
        Purpose::OpenSession { session } if find(session, Role::Callee).is_some() => {
            (Answer::Resumable, None, None)
        }
        Purpose::OpenSession { session } => open(endpoint, &request, local, Some(session)),
        Purpose::Resume { session, connection } => {
            let accepted = find(session, Role::Callee).map(|it| Accepted::Resumed(it, connection));
            (known(accepted.is_some()), accepted, None)
        }
        Purpose::ReportReset { session, connection } => {
            let session = find(session, Role::Caller).inspect(|it| it.handle_end(connection));
            // A dial of ours that still waits for its answer has no session yet.
            (known(session.is_some() || endpoint.handler.is_wanted(request.caller.id)), None, None)
        }
    };
    write_record(&mut channel.stream(), Vec::new(), &answer).await?;
    Ok((accepted, channel.into_carrier(rings)))
}

/// Decides on a request for a new link or stream.
fn open<'a>(
    endpoint: &'a Endpoint,
    request: &Request,
    local: Option<IpAddr>,
    session: Option<u128>,
) -> (Answer, Option<Accepted<'a>>, Option<Rings>) {
    let (caller, is_first) = (&request.caller, request.stream == 0);
    let admission = match is_first {
        true => endpoint.handler.admit(caller, request.generation),
        false if endpoint.take_stream(caller.id) => Admission::Welcome,
        false => Admission::Gone,
    };
    match admission {
        Admission::Welcome => {}
        Admission::SimultaneousOpen => return (Answer::SimultaneousOpen, None, None),
        Admission::Gone => return (Answer::Gone, None, None),
        Admission::Rejected => return (Answer::Rejected, None, None),
    }
    let welcome = Welcome { handler: &*endpoint.handler, caller: caller.id, is_first };
    let rdma = match if is_first { endpoint.open_rdma(caller, local) } else { Ok(None) } {
        Ok(rdma) => rdma,
        Err(error) => {
            log!(WARN, "cannot take a rank's connection: {error}");
            return (Answer::Unable { why: error.to_string() }, None, None);
        }
    };
    let offered = request
        .shared_memory
        .as_ref()
        .filter(|_| is_first && endpoint.may_share_memory_with(caller));
    let rings = offered.and_then(|handle| or_tcp(Rings::open(handle), caller));
    let session = session.filter(|_| endpoint.may_reconnect_to(caller));
    let answer = match (&rings, session) {
        (Some(_), _) => Answer::Shared,
        (None, Some(_)) => Answer::Resumable,
        (None, None) => Answer::Linked,
    };
    (
        answer,
        Some(Accepted::Opened { welcome, stream: request.stream as usize, session, rdma }),
        rings,
    )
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
