//! Ranks are threads, and nothing listens but stores.

mod golden;
mod grow;
mod launch;
mod rendezvous;

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use allfold_transport::{EndpointId, EndpointInfo};

use super::{AddressTable, Listener};
use crate::{Options, Result};

/// Pretends to bind the port that is its number.
struct Device(usize);

impl Listener for Device {
    fn id(&self) -> EndpointId {
        EndpointId(self.0 as u128)
    }

    fn listen(&self, on: &[IpAddr], _: Option<RangeInclusive<u16>>) -> Result<Vec<SocketAddr>> {
        Ok(on.iter().map(|address| SocketAddr::new(*address, self.0 as u16)).collect())
    }

    fn is_refused_by(&self, _: &EndpointInfo) -> bool {
        false
    }
}

fn options() -> Options {
    let interface = Some("127.0.0.1".to_owned());
    Options { interface, timeout: Duration::from_secs(60), ..Options::default() }
}

fn at_once<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Checks that device `n` is rank `n` of one group, on loopback, and returns the group's id.
fn assert_formed(tables: Vec<Result<AddressTable>>) -> u64 {
    let tables: Vec<_> = tables.into_iter().map(Result::unwrap).collect();
    let expected: Vec<_> = (0..tables.len())
        .map(|n| (EndpointId(n as u128), vec![SocketAddr::from(([127, 0, 0, 1], n as u16))]))
        .collect();
    for (rank, table) in tables.iter().enumerate() {
        let endpoints: Vec<_> =
            table.endpoints.iter().map(|it| (it.id, it.addresses.clone())).collect();
        assert_eq!((table.rank, table.group, &endpoints), (rank, tables[0].group, &expected));
    }
    tables[0].group
}

fn assert_all_fail(tables: Vec<Result<AddressTable>>, expected: &str) {
    for table in tables {
        let message = table.unwrap_err().to_string();
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}
