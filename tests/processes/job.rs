//! The ranks of one job, and where they meet.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;

use allfold::store::{TcpStoreOptions, TcpStoreServer};
use serde_json::Value;
use socket2::{Domain, Socket, Type};

use crate::process::{Process, rank_command};
use crate::sys;

/// The variables for each kind of link.
pub const LINKS: [&str; 2] = ["ALLFOLD_TRANSPORT=auto", "ALLFOLD_TRANSPORT=tcp"];

/// With `ALLFOLD_TEST_RDMA`, the jobs that ask for TCP use RDMA, with each rank as a host of its own.
pub fn rdma_for_tcp(variables: String, rank: usize) -> String {
    if std::env::var_os("ALLFOLD_TEST_RDMA").is_none() {
        return variables;
    }
    let rdma = format!("ALLFOLD_TRANSPORT=rdma ALLFOLD_HOST_ID={rank} ALLFOLD_INTERFACE=127.0.0.1");
    variables.replace(LINKS[1], &rdma)
}

/// A place to meet on loopback.
#[derive(Clone)]
pub struct Venue {
    pub variables: String,
    pub store: Option<Arc<TcpStoreServer>>,
    _port: Option<Arc<Socket>>,
}

impl Venue {
    /// A store in the test's own process.
    pub fn stand_alone() -> Self {
        let store = TcpStoreServer::bind("127.0.0.1", 0, &TcpStoreOptions::default()).unwrap();
        let variables = format!("ALLFOLD_STORE=tcp://{}", store.address());
        Self { variables, store: Some(store.into()), _port: None }
    }

    /// A free port, for rank 0 to host the store on.
    pub fn at_rank_0() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(sys::CAN_RESERVE_A_PORT).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let port = socket.local_addr().unwrap().as_socket().unwrap().port();
        let variables = format!("MASTER_ADDR=127.0.0.1 MASTER_PORT={port}");
        Self { variables, store: None, _port: sys::CAN_RESERVE_A_PORT.then_some(socket.into()) }
    }
}

pub struct Job {
    pub ranks: Vec<Process>,
    _venue: Option<Venue>,
}

impl Job {
    /// Starts `size` ranks on this host. They have yet to connect.
    pub fn start(size: usize, venue: &Venue, variables: &str) -> Self {
        let rank = |_| (rank_command(), format!("{} {variables}", venue.variables));
        Self { _venue: Some(venue.clone()), ..Self::of((0..size).map(rank)) }
    }

    /// Starts a rank from each command and its variables. No call has a time limit unless they give
    /// one, so that a failure is never found by waiting it out.
    pub fn of(ranks: impl IntoIterator<Item = (Command, String)>) -> Self {
        let ranks: Vec<_> = ranks.into_iter().collect();
        let size = ranks.len();
        let start = |(rank, (command, variables))| {
            let place = format!("RANK={rank} WORLD_SIZE={size} ALLFOLD_TIMEOUT=none");
            Process::rank(command, &format!("{place} {}", rdma_for_tcp(variables, rank)))
        };
        let mut job =
            Self { ranks: ranks.into_iter().enumerate().map(start).collect(), _venue: None };
        job.ask("ready");
        job
    }

    pub fn tell(&mut self, order: &str) {
        self.ranks.iter_mut().for_each(|rank| rank.tell(order));
    }

    /// Has every rank carry out `order`, which must succeed.
    #[track_caller]
    pub fn ask(&mut self, order: &str) -> Vec<Value> {
        self.tell(order);
        self.ranks.iter_mut().map(Process::hear_success).collect()
    }

    /// Lets every rank end, and checks that the library has printed nothing.
    #[track_caller]
    pub fn finish(mut self) {
        self.ranks.iter_mut().for_each(|rank| assert_eq!(rank.finish(), ""));
    }
}
