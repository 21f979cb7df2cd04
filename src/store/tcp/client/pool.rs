//! Gives each call a connection to itself, so that none queues behind another's wait.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allfold_transport::sys::explain;
use tokio::time::timeout;

use super::link::{Failure, Link, Route};
use crate::store::tcp::connection::Setup;
use crate::store::tcp::protocol::{Request, Shape};
use crate::{Error, Result};

const MAX_IDLE: usize = 4;
/// How far past its limit a wait may run to learn which keys are missing.
const GIVE_UP_TIME: Duration = Duration::from_secs(2);

/// A link goes back to the pool only after a success: any other may have replies on their way.
pub(super) struct Pool {
    pub url: String,
    pub setup: Arc<Setup>,
    pub timeout: Duration,
    pub idle: Mutex<Vec<Link>>,
}

impl Pool {
    pub fn put(&self, link: Link) {
        let mut idle = self.idle();
        if idle.len() < MAX_IDLE {
            idle.push(link);
        }
    }

    pub async fn call<T: Shape>(&self, route: Route, request: Vec<u8>) -> Result<T> {
        self.in_time(async {
            let mut link = self.send(route, &request).await?;
            let reply = link.reply().await?;
            self.put(link);
            Ok(reply)
        })
        .await
    }

    /// Makes a request that has no reply, and pings to learn that it has taken effect.
    pub async fn call_and_ping(&self, route: Route, mut request: Vec<u8>) -> Result<()> {
        request.extend(Request::Ping { nonce: 0 }.encode());
        self.in_time(async {
            let mut link = self.send(route, &request).await?;
            link.reply::<()>().await?;
            link.reply::<u32>().await?;
            self.put(link);
            Ok(())
        })
        .await
    }

    /// Says of each key whether it existed by the end of the wait.
    pub async fn wait(
        &self,
        route: Route,
        request: Vec<u8>,
        keys: Vec<Vec<u8>>,
        limit: Duration,
    ) -> Result<Vec<bool>> {
        let waiting = async {
            let mut link = self.send(route, &request).await?;
            let present = match timeout(limit, link.reply::<u8>()).await {
                Ok(reply) => reply.map(|_| vec![true; keys.len()])?,
                Err(_) => link.give_up_wait(&keys).await?,
            };
            self.put(link);
            Ok(present)
        };
        match timeout(limit.saturating_add(GIVE_UP_TIME), waiting).await {
            Ok(present) => present.map_err(|failure| self.error(failure)),
            // A server that is only slow has not failed, but it has shown us no key.
            Err(_) => Ok(vec![false; keys.len()]),
        }
    }

    async fn send(&self, route: Route, request: &[u8]) -> Result<Link, Failure> {
        let idle = self.idle().pop();
        let mut link = match idle {
            Some(link) => link,
            None => Link::open(route.server, &self.setup).await?,
        };
        link.send(request).await?;
        Ok(link)
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        let limit = self.timeout;
        let silent = |_| Error::store(&self.url, format!("no reply came within {limit:?}"));
        timeout(limit, exchange).await.map_err(silent)?.map_err(|failure| self.error(failure))
    }

    fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused(refusal) => refusal.into_error(&self.url),
            Failure::Broken(error) => {
                Error::store(&self.url, format!("the connection failed: {}", explain(&error)))
            }
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Link>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
