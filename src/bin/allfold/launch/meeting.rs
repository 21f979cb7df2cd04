//! Where a job's ranks meet, and the variables that tell them.
//!
//! Node 0's launcher serves the store, as torchrun's agent does, so the port is bound before any
//! rank hears of it, and programs that work under torchrun need nothing more. A node is one
//! launcher and its ranks: usually one host.

use std::net::TcpListener;
use std::time::SystemTime;

use allfold::Options;
use allfold::store::TcpStoreServer;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::environment::variable;
use crate::mpi::JaxProcess;

/// What a launcher's command line says about the nodes.
#[derive(Clone)]
pub struct Layout {
    pub nodes: usize,
    pub node: usize,
    /// Node 0's host, and the store's port there. Port 0 is any free port.
    pub host: String,
    pub port: u16,
}

impl Default for Layout {
    fn default() -> Self {
        Self { nodes: 1, node: 0, host: "127.0.0.1".to_owned(), port: 0 }
    }
}

impl Layout {
    pub fn url(&self, port: u16) -> String {
        match &self.host {
            host if host.contains(':') => format!("tcp://[{host}]:{port}"),
            host => format!("tcp://{host}:{port}"),
        }
    }
}

/// What node 0 decides for the whole job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Meeting {
    id: String,
    store_port: u16,
    /// PyTorch cannot enter a store that has a secret or TLS, so it is left a port for its own.
    pytorch_port: Option<u16>,
    /// A port that is left for JAX's coordinator.
    jax_port: u16,
    /// How many ranks each node has.
    pub ranks: Vec<usize>,
}

impl Meeting {
    pub fn new(server: &TcpStoreServer, options: &Options, ranks: Vec<usize>) -> Result<Self> {
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let id = format!("allfold-{}-{started:x}", std::process::id());
        let mut any_port = server.address();
        any_port.set_port(0);
        // It stays bound meanwhile, so that the two ports differ.
        let for_jax = TcpListener::bind(any_port)?;
        let jax_port = for_jax.local_addr()?.port();
        let free_port = || TcpListener::bind(any_port)?.local_addr();
        let is_guarded = options.secret.is_some() || options.tls.is_some();
        let pytorch_port = is_guarded.then(free_port).transpose()?.map(|it| it.port());
        Ok(Self { id, store_port: server.address().port(), pytorch_port, jax_port, ranks })
    }

    pub fn rank(&self, node: usize, local_rank: usize) -> usize {
        self.ranks[..node].iter().sum::<usize>() + local_rank
    }

    pub fn jax_process(&self, layout: &Layout, local_rank: usize) -> JaxProcess {
        let (rank, size) = (self.rank(layout.node, local_rank), self.ranks.iter().sum());
        JaxProcess { rank, size, local_rank, host: layout.host.clone(), port: self.jax_port }
    }

    pub fn variables(&self, layout: &Layout, local_rank: usize) -> Vec<(&'static str, String)> {
        let is_served = if self.pytorch_port.is_none() { "True" } else { "False" };
        let mut variables = vec![
            ("RANK", self.rank(layout.node, local_rank).to_string()),
            ("WORLD_SIZE", self.ranks.iter().sum::<usize>().to_string()),
            ("LOCAL_RANK", local_rank.to_string()),
            ("LOCAL_WORLD_SIZE", self.ranks[layout.node].to_string()),
            ("GROUP_RANK", layout.node.to_string()),
            ("GROUP_WORLD_SIZE", layout.nodes.to_string()),
            ("MASTER_ADDR", layout.host.clone()),
            ("MASTER_PORT", self.pytorch_port.unwrap_or(self.store_port).to_string()),
            ("TORCHELASTIC_RUN_ID", self.id.clone()),
            ("TORCHELASTIC_RESTART_COUNT", "0".to_owned()),
            ("TORCHELASTIC_USE_AGENT_STORE", is_served.to_owned()),
        ];
        if self.pytorch_port.is_some() && variable("ALLFOLD_STORE").is_none() {
            variables.push(("ALLFOLD_STORE", layout.url(self.store_port)));
        }
        variables
    }
}
