//! Where a job's ranks meet, and the variables that tell them.
//!
//! The launcher serves the store, as torchrun's agent does, so the port is bound before any rank
//! hears of it, and programs that work under torchrun need nothing more.

use std::net::TcpListener;
use std::time::SystemTime;

use allfold::store::{TcpStoreOptions, TcpStoreServer};

use crate::{Result, store};

const LOOPBACK: &str = "127.0.0.1";

pub struct Meeting {
    _server: TcpStoreServer,
    shared: Vec<(&'static str, String)>,
}

impl Meeting {
    pub fn host(ranks: usize) -> Result<Self> {
        let options = store::options()?;
        let server = TcpStoreServer::bind(LOOPBACK, 0, &TcpStoreOptions::from(&options))?;
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let mut shared = vec![
            ("WORLD_SIZE", ranks.to_string()),
            ("LOCAL_WORLD_SIZE", ranks.to_string()),
            ("MASTER_ADDR", LOOPBACK.to_owned()),
            ("TORCHELASTIC_RUN_ID", format!("allfold-{}-{started:x}", std::process::id())),
            ("TORCHELASTIC_RESTART_COUNT", "0".to_owned()),
        ];
        let (port, is_served) = if options.secret.is_none() && options.tls.is_none() {
            (server.address().port(), "True")
        } else {
            // PyTorch cannot enter a guarded store, so it is left a port on which to host its own.
            if std::env::var("ALLFOLD_STORE").unwrap_or_default().trim().is_empty() {
                shared.push(("ALLFOLD_STORE", format!("tcp://{}", server.address())));
            }
            (TcpListener::bind((LOOPBACK, 0))?.local_addr()?.port(), "False")
        };
        shared.push(("MASTER_PORT", port.to_string()));
        shared.push(("TORCHELASTIC_USE_AGENT_STORE", is_served.to_owned()));
        Ok(Self { _server: server, shared })
    }

    pub fn variables(&self, rank: usize) -> impl Iterator<Item = (&'static str, String)> {
        let own = ["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string()));
        self.shared.iter().cloned().chain(own)
    }
}
