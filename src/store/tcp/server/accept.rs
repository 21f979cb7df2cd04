//! Takes connections, and bounds those that have not yet shown they are clients.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allfold_transport::sys::{descriptor_shortage, explain};
use tokio::select;
use tokio::task::{self, AbortHandle};
use tokio::time::{Instant, sleep, timeout};

use super::listener::Listener;
use super::{Shared, admit, session};
use crate::store::tcp::socket::Socket;

const MAX_STRANGERS: usize = 1024;
const GREETING_TIME: Duration = Duration::from_secs(30);
/// What strangers get instead while the process is out of descriptors.
const SHORT_GREETING_TIME: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The connections that are not yet admitted, by order of arrival.
#[derive(Default)]
struct Strangers(Mutex<BTreeMap<u64, (Instant, AbortHandle)>>);

impl Strangers {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, (Instant, AbortHandle)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Closes the oldest for as long as `too_many` holds, given their count and its age. A flood
    /// then pushes out its own silent connections, not the client that has just come.
    fn evict(&self, too_many: impl Fn(usize, Duration) -> bool) {
        let mut strangers = self.lock();
        while let Some((_, (arrived, task))) = strangers.first_key_value() {
            if !too_many(strangers.len(), arrived.elapsed()) {
                break;
            }
            task.abort();
            strangers.pop_first();
        }
    }
}

/// Returns when the server starts to stop, so that a later client finds the port's next server.
pub(super) async fn run(listener: Listener, spare: socket2::Socket, shared: Arc<Shared>) {
    select! {
        biased;
        () = shared.stopped() => {}
        () = accept_all(listener, spare, &shared) => {}
    }
}

async fn accept_all(listener: Listener, spare: socket2::Socket, shared: &Arc<Shared>) {
    let strangers = Arc::new(Strangers::default());
    let mut failing = false;
    // Ranks hold their connections until all have come, so one that waited for room would wait for
    // ever. This descriptor is given up to tell it so.
    let mut spare = Some(spare);
    for arrival in 0.. {
        match listener.accept(shared.setup.peer_timeout).await {
            Ok(socket) => {
                let mut shortage = None;
                if spare.is_none() {
                    let note =
                        |error: &_| shortage = descriptor_shortage(error).map(|_| explain(error));
                    spare = listener.reserve().inspect_err(note).ok();
                }
                failing = shortage.is_some();
                let task = tokio::spawn(serve(
                    socket,
                    shortage,
                    arrival,
                    strangers.clone(),
                    shared.clone(),
                ));
                strangers.lock().insert(arrival, (Instant::now(), task.abort_handle()));
                strangers.evict(|count, _| count > MAX_STRANGERS);
                // Greetings go on during a burst of arrivals.
                task::yield_now().await;
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("the store cannot take a connection: {}", explain(&error));
                }
                sleep(RETRY_PAUSE).await;
                if descriptor_shortage(&error).is_some() && strangers.lock().is_empty() {
                    spare = None;
                }
                strangers.evict(|_, age| age > SHORT_GREETING_TIME);
            }
        }
    }
}

async fn serve(
    socket: Socket,
    shortage: Option<String>,
    arrival: u64,
    strangers: Arc<Strangers>,
    shared: Arc<Shared>,
) {
    let peer = socket.stream().peer_addr().ok();
    let admitted = timeout(GREETING_TIME, admit::admit(socket, &shared.setup, shortage)).await;
    strangers.lock().remove(&arrival);
    match admitted.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(client) => {
            if let Err(error) = session::run(client, &shared).await {
                tracing::debug!(?peer, %error, "a store connection ended");
            }
        }
        Err(error) => tracing::debug!(?peer, %error, "the store turned a connection away"),
    }
}
