//! What each request does to the server's keys and queues.

use std::collections::VecDeque;

use bytes::Bytes;
use dashmap::DashMap;

use super::waiters::Waiters;
use crate::Result;
use crate::store::rules;
use crate::store::table::{Table, cost};
use crate::store::tcp::protocol::{NOT_READY, READY, Reply, Request};

#[derive(Default)]
pub(super) struct Contents {
    table: Table,
    /// A queue is removed when it becomes empty. Its items count toward the table's total size.
    queues: DashMap<Vec<u8>, VecDeque<Bytes>>,
    waiters: Waiters,
}

impl Contents {
    pub fn key_count(&self) -> usize {
        self.table.len()
    }

    pub fn is_awaited(&self, key: &[u8]) -> bool {
        self.waiters.has_any(key)
    }

    /// Carries out `request`, and returns the fields of its reply. Only a wait or a barrier blocks.
    pub async fn answer(&self, request: Request<'_>) -> Result<Vec<Reply>> {
        let table = &self.table;
        let count = |count: usize| Reply::Number(count as i64);
        // Like PyTorch's server, this gives an empty value for a missing key.
        let value = |key| Reply::Value(table.get(key).unwrap_or_default());
        Ok(match request {
            Request::Validate { .. } => vec![],
            Request::Ping { nonce } => vec![Reply::Nonce(nonce)],
            Request::Set { key, value } => {
                self.written(key, table.set(key, value))?;
                vec![]
            }
            Request::MultiSet { pairs } => {
                for (key, value) in pairs {
                    self.written(key, table.set(key, value))?;
                }
                vec![]
            }
            Request::Append { key, value } => {
                self.written(key, table.append(key, value))?;
                vec![]
            }
            Request::CompareSet { key, expected, desired } => {
                vec![Reply::Value(self.written(key, table.compare_set(key, expected, desired))?)]
            }
            Request::Add { key, amount } => {
                vec![Reply::Number(self.written(key, table.add(key, amount))?)]
            }
            Request::Delete { key } => vec![Reply::Number(table.delete(key).into())],
            Request::Get { key } => vec![value(key)],
            Request::MultiGet { keys } => keys.into_iter().map(value).collect(),
            Request::CountKeys => vec![count(table.len())],
            Request::ListKeys => {
                let keys = table.keys();
                [count(keys.len())].into_iter().chain(keys.into_iter().map(Reply::Value)).collect()
            }
            Request::Check { keys } => {
                let ready = keys.iter().all(|key| self.exists(key));
                vec![Reply::Flag(if ready { READY } else { NOT_READY })]
            }
            Request::Wait { keys } => {
                for key in keys.iter().filter(|key| !self.exists(key)) {
                    self.waiters.woken(key).await;
                }
                vec![Reply::Flag(READY)]
            }
            Request::Barrier { key, size } => {
                self.barrier(key, size).await?;
                vec![Reply::Flag(READY)]
            }
            Request::CancelWait => vec![Reply::Flag(NOT_READY)],
            Request::QueuePush { key, value } => {
                self.push(key, value)?;
                vec![]
            }
            Request::QueuePop { key } => {
                let length = count(self.queue_length(key));
                [length].into_iter().chain(self.pop(key).map(Reply::Value)).collect()
            }
            Request::QueueLength { key } => vec![count(self.queue_length(key))],
        })
    }

    fn exists(&self, key: &[u8]) -> bool {
        self.table.contains(key) || self.queues.contains_key(key)
    }

    /// Returns the `result` of a write to `key`, after waking the key's waiters if the key now exists.
    fn written<T>(&self, key: &[u8], result: T) -> T {
        if self.table.contains(key) {
            self.waiters.wake_all(key);
        }
        result
    }

    async fn barrier(&self, key: &[u8], size: i64) -> Result<()> {
        let arrived = self.table.add(key, 1)?;
        // Waking all waiters at every arrival would take time quadratic in `size`.
        if arrived == 1 || arrived >= size {
            self.waiters.wake_all(key);
        }
        while rules::sum(self.table.get(key).as_deref(), 0).is_ok_and(|arrived| arrived < size) {
            self.waiters.woken(key).await;
        }
        Ok(())
    }

    fn queue_length(&self, key: &[u8]) -> usize {
        self.queues.get(key).map_or(0, |queue| queue.len())
    }

    fn push(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.table.charge(0, cost(key, value.len()))?;
        self.queues.entry(key.to_vec()).or_default().push_back(Bytes::copy_from_slice(value));
        self.waiters.wake_one(key);
        Ok(())
    }

    fn pop(&self, key: &[u8]) -> Option<Bytes> {
        let value = self.queues.get_mut(key)?.pop_front()?;
        self.queues.remove_if(key, |_, queue| queue.is_empty());
        self.table.refund(cost(key, value.len()));
        Some(value)
    }
}
