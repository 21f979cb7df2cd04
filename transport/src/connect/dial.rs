//! Dials a peer: its first link, more streams, and the connections that resume one.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Linked};
use super::channel::over_rdma;
use super::endpoint::Endpoint;
use super::handshake::Purpose;
use super::retry::connect_with_retries;
use crate::link::{Capabilities, Link, MAX_STREAMS, StreamDialler};
use crate::security::Role;
use crate::{EndpointId, EndpointInfo, Loss, log, sys};

/// The two ends of a dial.
#[derive(Clone)]
pub struct Dialler {
    pub endpoint: Arc<Endpoint>,
    pub me: Arc<EndpointInfo>,
    pub peer: Arc<EndpointInfo>,
}

impl Dialler {
    /// Makes the first link, and then the streams that the settings ask for.
    pub async fn dial(self) {
        let (handler, peer) = (&self.endpoint.handler, &self.peer);
        let link = match self.open(0, || handler.is_wanted(peer.id)).await {
            Ok(Some(link)) => link,
            Err(loss) if handler.is_wanted(peer.id) => return handler.dial_failed(peer.id, loss),
            _ => return,
        };
        let Capabilities { kind, stripes, .. } = link.capabilities();
        log!(DEBUG, host = peer.host, pid = peer.pid, ?kind, "linked to a peer");
        handler.attach(peer.id, link);
        if stripes {
            for stream in 1..self.endpoint.config.streams.min(MAX_STREAMS) {
                if !self.add_stream(stream).await {
                    break;
                }
            }
        }
    }

    /// False if it cannot be opened. The link then does without.
    async fn add_stream(&self, stream: usize) -> bool {
        let peer = &self.peer;
        match self.open(stream, || true).await {
            Ok(Some(link)) => self.endpoint.handler.attach_stream(peer.id, link),
            outcome => {
                let why = outcome.err();
                log!(INFO, host = peer.host, pid = peer.pid, ?why, "cannot open stream {stream}");
                return false;
            }
        }
        true
    }

    async fn open(
        &self,
        stream: usize,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Option<Box<dyn Link>>, Loss> {
        let Self { endpoint, me, peer } = self;
        let session = endpoint.may_reconnect_to(peer).then(sys::random);
        let purpose = session.map_or(Purpose::Open, |session| Purpose::OpenSession { session });
        let may_grow = stream == 0 && endpoint.config.host_id != peer.host_id;
        let stream_dialler = &|| may_grow.then(|| self.stream_dialler());
        let call = Call { endpoint, me, peer, stream, purpose, stream_dialler };
        let linked = connect_with_retries(call, endpoint.config.peer_timeout, is_wanted).await?;
        Ok(linked.map(|Linked { link, is_resumable, rdma }| {
            let link = match session.filter(|_| is_resumable) {
                Some(session) => make_resumable(
                    endpoint,
                    (session, peer.id, Role::Caller),
                    stream,
                    Some(peer.clone()),
                    link,
                ),
                None => link,
            };
            over_rdma(rdma, link)
        }))
    }

    fn stream_dialler(&self) -> StreamDialler {
        let (dialler, runtime) = (self.clone(), tokio::runtime::Handle::current());
        Box::new(move |streams: Range<usize>| {
            for stream in streams {
                let dialler = dialler.clone();
                runtime.spawn(async move { dialler.add_stream(stream).await });
            }
        })
    }
}

/// Wraps the first connection of a session, and starts the task that makes the later ones. A callee
/// learns where its `peer` listens only when it joins a group with it.
pub fn make_resumable(
    endpoint: &Arc<Endpoint>,
    (id, peer_id, role): (u128, EndpointId, Role),
    stream: usize,
    peer: Option<Arc<EndpointInfo>>,
    link: Box<dyn Link>,
) -> Box<dyn Link> {
    let (endpoint, round_trip) = (endpoint.clone(), link.round_trip());
    let (session, link) =
        endpoint.sessions.open((id, peer_id, role), endpoint.handler.clone(), link);
    tokio::spawn(async move {
        let (endpoint, peer) = (&*endpoint, &peer);
        let dial = |purpose, limit: Duration| async move {
            let peer = peer.clone().or_else(|| endpoint.handler.find(peer_id));
            let Some(peer) = &peer.filter(|peer| !peer.addresses.is_empty()) else {
                return Ok(None);
            };
            let me =
                &EndpointInfo::new(endpoint.config.id, endpoint.config.host_id.clone(), Vec::new());
            let call = Call { endpoint, me, peer, stream, purpose, stream_dialler: &|| None };
            let linked = connect_with_retries(call, limit, || true).await.map_err(|loss| {
                log!(DEBUG, host = peer.host, pid = peer.pid, ?loss, "cannot reconnect");
            })?;
            Ok(linked.map(|linked| linked.link))
        };
        session.keep_connected(round_trip, dial).await;
    });
    link
}
