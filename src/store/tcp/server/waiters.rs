//! Wakes the connections that wait for a key, and no others.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Waiters(DashMap<Vec<u8>, Arc<Notify>>);

impl Waiters {
    /// Ends at the next wake for `key`. The server has one thread, so no write can come between a
    /// caller's look at the key and this call.
    pub async fn woken(&self, key: &[u8]) {
        let _sweep = Sweep { waiters: self, key };
        let signal = self.0.entry(key.to_vec()).or_default().clone();
        signal.notified().await;
    }

    pub fn wake_all(&self, key: &[u8]) {
        self.0.get(key).inspect(|signal| signal.notify_waiters());
    }

    pub fn wake_one(&self, key: &[u8]) {
        self.0.get(key).inspect(|signal| signal.notify_one());
    }
}

/// Removes a key's signal when its last waiter leaves, woken or not.
struct Sweep<'a> {
    waiters: &'a Waiters,
    key: &'a [u8],
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        self.waiters.0.remove_if(self.key, |_, signal| Arc::strong_count(signal) == 1);
    }
}
