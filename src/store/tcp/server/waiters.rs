//! Wakes the connections that wait for a key, and no others.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Waiters(DashMap<Vec<u8>, Arc<Notify>>);

impl Waiters {
    /// Completes at the next wake for `key`. The server has one thread, so no write can come between
    /// the caller's check of the key and this call.
    pub async fn woken(&self, key: &[u8]) {
        let _cleanup = Cleanup { waiters: self, key };
        let notify = self.0.entry(key.to_vec()).or_default().clone();
        notify.notified().await;
    }

    pub fn has_any(&self, key: &[u8]) -> bool {
        self.0.contains_key(key)
    }

    pub fn wake_all(&self, key: &[u8]) {
        self.0.get(key).inspect(|notify| notify.notify_waiters());
    }

    pub fn wake_one(&self, key: &[u8]) {
        self.0.get(key).inspect(|notify| notify.notify_one());
    }
}

/// Removes a key's entry when its last waiter leaves, woken or not.
struct Cleanup<'a> {
    waiters: &'a Waiters,
    key: &'a [u8],
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.waiters.0.remove_if(self.key, |_, notify| Arc::strong_count(notify) == 1);
    }
}
