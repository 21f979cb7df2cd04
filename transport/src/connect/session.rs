//! Makes a resumable link's connection again after a reset.
//!
//! Only the endpoint that dialled the first connection dials the next ones, so the two ends never
//! disagree on which to use. The other end dials only to tell it of a reset that it may not have
//! seen, which also shows whether it is still there.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::ConnectionHandler;
use super::handshake::Purpose;
use crate::link::{Link, Redial, Resumable};
use crate::security::Role;
use crate::{EndpointId, log};

/// A killed rank must be named within a second, so a peer that takes longer than this to accept a
/// connection is lost. Its handshake may then take any time, since it may be only stopped.
const PROMPTLY: Duration = Duration::from_millis(700);
/// How often a callee that waits for its caller checks that the caller is still there.
const REPORT_EVERY: Duration = Duration::from_millis(200);
/// A caller behind a firewall refuses a report, but may still dial. It gets this long to do so,
/// besides the round trips of its handshake.
const AFTER_REFUSAL: Duration = Duration::from_millis(100);
/// The number of the latest connection, once there will be no other.
const GIVEN_UP: u64 = u64::MAX;

/// What a resumable link and its task share.
pub struct Session {
    id: u128,
    peer: EndpointId,
    /// This end's role in the first connection.
    role: Role,
    handler: Arc<dyn ConnectionHandler>,
    /// The number of the latest connection. The first is 0.
    latest: watch::Sender<u64>,
    /// The number of the latest connection that is known to have ended.
    ended: watch::Sender<Option<u64>>,
    mailbox: Mutex<Option<Option<Box<dyn Link>>>>,
    dropped: Notify,
}

/// The sessions of one endpoint, by id.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<u128, Weak<Session>>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Sessions {
    /// Wraps a first connection. The caller must spawn [`Session::keep_connected`].
    pub fn open(
        &self,
        (id, peer, role): (u128, EndpointId, Role),
        handler: Arc<dyn ConnectionHandler>,
        link: Box<dyn Link>,
    ) -> (Arc<Session>, Box<dyn Link>) {
        let (latest, ended, mailbox, dropped) = Default::default();
        let session =
            Arc::new(Session { id, peer, role, handler, latest, ended, mailbox, dropped });
        let mut sessions = lock(&self.0);
        sessions.retain(|_, session| session.strong_count() > 0);
        sessions.insert(id, Arc::downgrade(&session));
        let handle = Handle { session: session.clone(), connection: 0 };
        (session, Box::new(Resumable::new(link, Box::new(handle))))
    }

    /// Session `id`, if it goes on, is with `peer`, and this end has `role` in it.
    pub fn find(&self, id: u128, peer: EndpointId, role: Role) -> Option<Arc<Session>> {
        let session = lock(&self.0).get(&id)?.upgrade();
        session.filter(|it| it.peer == peer && it.role == role && *it.latest.borrow() != GIVEN_UP)
    }
}

impl Session {
    /// Connection `number` has ended, at one end or the other.
    pub fn handle_end(&self, number: u64) {
        // The peer may be one connection ahead, if a reset destroyed its answer.
        let number = number.min(self.latest.borrow().saturating_add(1));
        self.ended.send_modify(|ended| *ended = (*ended).max(Some(number)));
    }

    /// Passes connection `number` to the link, unless a later one has overtaken it.
    pub fn resume(&self, number: u64, mut link: Box<dyn Link>) {
        if number > *self.latest.borrow() {
            log!(INFO, connection = number, "made a connection again after a reset");
            let is_registered = self.handler.register(self.peer, link.as_mut()).is_ok();
            self.deliver(number, is_registered.then_some(link));
        }
    }

    fn deliver(&self, number: u64, link: Option<Box<dyn Link>>) {
        let mut mailbox = lock(&self.mailbox);
        *mailbox = Some(link);
        self.latest.send_replace(number);
        drop(mailbox);
        self.handler.wake(self.peer);
    }

    /// Runs until the link is dropped or cannot be resumed. `dial(purpose, limit)` makes a
    /// connection, if the peer accepts one within `limit`.
    pub async fn keep_connected<F>(
        &self,
        round_trip: Duration,
        dial: impl Fn(Purpose, Duration) -> F,
    ) where
        F: Future<Output = Result<Option<Box<dyn Link>>, ()>>,
    {
        let (mut ended, limit) = (self.ended.subscribe(), PROMPTLY.max(4 * round_trip));
        let keep_connected = async {
            while let Ok(Some(number)) =
                ended.wait_for(|it| *it >= Some(*self.latest.borrow())).await.map(|it| *it)
            {
                let is_resumed = match self.role {
                    Role::Caller => {
                        let (session, connection) = (self.id, number.saturating_add(1));
                        let link = dial(Purpose::Resume { session, connection }, limit).await;
                        link.ok().flatten().map(|link| self.resume(connection, link)).is_some()
                    }
                    Role::Callee => {
                        let purpose = Purpose::ReportReset { session: self.id, connection: number };
                        let grace = limit.min(AFTER_REFUSAL + 6 * round_trip);
                        self.await_caller(number, || dial(purpose, limit), limit, grace).await
                    }
                };
                if !is_resumed {
                    return self.deliver(GIVEN_UP, None);
                }
            }
        };
        tokio::select! {
            () = keep_connected => {}
            () = self.dropped.notified() => {}
        }
    }

    /// Whether a connection after `number` comes. `report` gives `Ok(None)` if the caller's
    /// addresses are unknown.
    async fn await_caller<F>(
        &self,
        number: u64,
        report: impl Fn() -> F,
        limit: Duration,
        grace: Duration,
    ) -> bool
    where
        F: Future<Output = Result<Option<Box<dyn Link>>, ()>>,
    {
        let (mut latest, began) = (self.latest.subscribe(), Instant::now());
        let give_up = async {
            loop {
                match report().await.map(|link| link.is_some()) {
                    Ok(true) => sleep(REPORT_EVERY).await,
                    Ok(false) => return sleep_until(began + limit).await,
                    Err(()) => return sleep_until(began + grace).await,
                }
            }
        };
        tokio::select! {
            biased;
            _ = latest.wait_for(|&latest| latest > number) => true,
            () = give_up => false,
        }
    }
}

/// The link's end of its session.
struct Handle {
    session: Arc<Session>,
    /// The number of the connection that the link is using.
    connection: u64,
}

impl Redial for Handle {
    fn begin(&mut self) {
        self.session.handle_end(self.connection);
    }

    fn poll(&mut self) -> Option<Option<Box<dyn Link>>> {
        let mut mailbox = lock(&self.session.mailbox);
        mailbox.take().inspect(|_| self.connection = *self.session.latest.borrow())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.session.dropped.notify_one();
    }
}
