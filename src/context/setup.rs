//! The ways to make a context.

use std::sync::Arc;

use super::member::Member;
use super::{Context, TcpDevice};
use crate::bootstrap::{self, AddressTable};
use crate::store::Store;
use crate::{Options, Result};

impl Context {
    /// Joins the job that a launcher's variables describe. With no launcher, it is a world of one.
    ///
    /// # Errors
    ///
    /// Those of [`Options::from_env`] and [`from_options`](Self::from_options).
    pub fn from_env() -> Result<Self> {
        Self::from_options(&Options::from_env()?)
    }

    /// Joins the job that `options` describe, on a device of its own. Unless they name a store,
    /// rank 0 hosts one until every rank has met.
    ///
    /// # Errors
    ///
    /// Those of [`TcpDevice::new`] and [`connect`](Self::connect), and
    /// [`MissingSetting`](crate::Error::MissingSetting) if nothing says where to meet.
    pub fn from_options(options: &Options) -> Result<Self> {
        let device = TcpDevice::new(options)?;
        let endpoint = &**device.endpoint();
        let table = endpoint.meet(Some((options.rank, options.size)), || {
            bootstrap::from_launcher(endpoint, options)
        })?;
        Self::from_table(device, table)
    }

    /// Meets the other ranks of a group of `size` in `store`, which is not needed afterwards.
    ///
    /// ```
    /// use allfold::store::MemoryStore;
    /// use allfold::{Context, Options, ReduceOp, TcpDevice};
    ///
    /// let store = MemoryStore::new();
    /// let mut options = Options::default();
    /// options.interface = Some("127.0.0.1".into());
    /// let run = |rank| {
    ///     let context = Context::connect(&store, &TcpDevice::new(&options)?, rank, 2)?;
    ///     let mut value = [rank as i32 + 1];
    ///     context.all_reduce(&mut value, ReduceOp::Sum)?;
    ///     Ok::<_, allfold::Error>(value)
    /// };
    /// std::thread::scope(|threads| {
    ///     let other = threads.spawn(|| run(1));
    ///     assert_eq!((run(0), other.join().unwrap()), (Ok([3]), Ok([3])));
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::Error::TimedOut) with the ranks that did not come,
    /// [`Disagreement`](crate::Error::Disagreement) or [`Rendezvous`](crate::Error::Rendezvous) if
    /// the ranks do not fit together, and the store's own errors.
    pub fn connect(
        store: &dyn Store,
        device: &TcpDevice,
        rank: usize,
        size: usize,
    ) -> Result<Self> {
        let endpoint = &**device.endpoint();
        let rendezvous =
            || bootstrap::through_store(endpoint, store, rank, size, &endpoint.options);
        Self::from_table(device.clone(), endpoint.meet(Some((rank, size)), rendezvous)?)
    }

    /// Meets the other ranks through the caller's own all-gather, such as MPI's, with no store.
    /// `all_gather` is called once, with bytes of the same length on every rank, and returns every
    /// rank's in order.
    ///
    /// # Errors
    ///
    /// `all_gather`'s, which [`Error::rendezvous`](crate::Error::rendezvous) makes, and those of
    /// [`connect`](Self::connect) for ranks that do not fit together.
    pub fn from_all_gather(
        device: &TcpDevice,
        rank: usize,
        size: usize,
        all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Self> {
        let endpoint = &**device.endpoint();
        let rendezvous =
            || bootstrap::through_all_gather(endpoint, rank, size, &endpoint.options, all_gather);
        Self::from_table(device.clone(), endpoint.meet(Some((rank, size)), rendezvous)?)
    }

    /// Waits in `store` until a running group admits this process with [`grow`](Self::grow).
    ///
    /// # Errors
    ///
    /// [`Rendezvous`](crate::Error::Rendezvous) if no group does in time, if this device's settings
    /// differ from the group's, or if a rank is lost during the `grow`. Also the store's own errors.
    pub fn join(store: &dyn Store, device: &TcpDevice) -> Result<Self> {
        let endpoint = &**device.endpoint();
        let table = endpoint.meet(None, || bootstrap::apply(endpoint, store, &endpoint.options))?;
        let context = Self::from_table(device.clone(), table)?;
        context.await_commit().map(|()| context)
    }

    fn from_table(
        device: TcpDevice,
        AddressTable { group, rank, endpoints, notes }: AddressTable,
    ) -> Result<Self> {
        let Options { timeout, precision, .. } = device.endpoint().options;
        let member = Member::join(
            device,
            group,
            rank,
            endpoints.into_iter().map(Arc::new).collect(),
            notes,
        )?;
        Ok(Self { member, tag: 0, timeout, precision, is_attended: false })
    }
}
