//! Checks settings, whether they came from variables or from code.

use allfold_transport::address::Filter;
use allfold_transport::connect::RdmaSelector;
use allfold_transport::link::MAX_STREAMS;

use super::text::{A_PORT, PORTS, parse_host_port};
use super::variables::invalid;
use super::{Options, StoreUrl, Transport};
use crate::Result;
use crate::algorithm::Algorithm;

/// The largest world.
pub(crate) const MAX_RANKS: usize = 1 << 20;
/// The longest job or host id, in bytes.
const MAX_ID: usize = 255;

impl Options {
    /// Refuses any value that cannot be used. A rank out of range is left to the rendezvous, which
    /// tells the other ranks too.
    pub(crate) fn validate(&self) -> Result<()> {
        for (name, value, limit) in
            [("WORLD_SIZE", self.size, MAX_RANKS), ("ALLFOLD_STREAMS", self.streams, MAX_STREAMS)]
        {
            if !(1..=limit).contains(&value) {
                return Err(invalid(name, value, format!("a number from 1 to {limit}")));
            }
        }
        for (name, time) in
            [("ALLFOLD_TIMEOUT", self.timeout), ("ALLFOLD_PEER_TIMEOUT", self.peer_timeout)]
        {
            if time.is_zero() {
                return Err(invalid(name, 0, "a time above zero, or none for no limit"));
            }
        }
        if self.stall_warning.is_zero() {
            return Err(invalid("ALLFOLD_STALL_WARNING", "0s", "a time above zero, or never"));
        }
        for (name, id) in [("ALLFOLD_JOB_ID", &self.job_id), ("ALLFOLD_HOST_ID", &self.host_id)] {
            if let Some(id) = id.as_ref().filter(|id| id.len() > MAX_ID) {
                return Err(invalid(name, id, format!("at most {MAX_ID} bytes")));
            }
        }
        if let Some(ports) = self.ports.as_ref().filter(|it| it.is_empty() || it.contains(&0)) {
            let value = format!("{}-{}", ports.start(), ports.end());
            return Err(invalid("ALLFOLD_PORTS", value, PORTS));
        }
        if self.master_port == Some(0) {
            return Err(invalid("MASTER_PORT", 0, A_PORT));
        }
        if self.transport == Transport::Rdma && self.tls.is_some() {
            let expected = "auto or tcp with TLS, since RDMA would carry the data in the clear";
            return Err(invalid("ALLFOLD_TRANSPORT", "rdma", expected));
        }
        self.check_features()?;
        self.rdma_selector()?;
        self.master()?;
        self.advertised()?;
        self.interface_filter()?;
        self.forced_algorithm().map(drop)
    }

    fn check_features(&self) -> Result<()> {
        let without = |feature| format!("no such value in a build without the feature `{feature}`");
        match (&self.store, &self.tls) {
            (Some(url @ StoreUrl::Redis(_)), _) if !cfg!(feature = "redis") => {
                Err(invalid("ALLFOLD_STORE", url, without("redis")))
            }
            (_, Some(tls)) if !cfg!(feature = "tls") => {
                Err(invalid("ALLFOLD_TLS_CERT", tls.certificate.display(), without("tls")))
            }
            _ if self.transport == Transport::Rdma && !cfg!(feature = "rdma") => {
                Err(invalid("ALLFOLD_TRANSPORT", "rdma", without("rdma")))
            }
            _ => Ok(()),
        }
    }

    /// The algorithm that `algorithm` names.
    pub(crate) fn forced_algorithm(&self) -> Result<Option<Algorithm>> {
        let find = |name: &String| {
            Algorithm::from_name(&name.trim().to_lowercase()).ok_or_else(|| {
                let names: Vec<_> = Algorithm::all().map(|it| it.name()).collect();
                invalid("ALLFOLD_ALGORITHM", name, format!("one of {}", names.join(", ")))
            })
        };
        self.algorithm.as_ref().filter(|name| !is_auto(name)).map(find).transpose()
    }

    pub(crate) fn interface_filter(&self) -> Result<Option<Filter>> {
        let parse = |text: &String| {
            Filter::parse(text).ok_or_else(|| invalid("ALLFOLD_INTERFACE", text, Filter::SYNTAX))
        };
        self.interface.as_ref().map(parse).transpose()
    }

    pub(crate) fn rdma_selector(&self) -> Result<RdmaSelector> {
        let Some(text) = &self.rdma_device else { return Ok(RdmaSelector::default()) };
        RdmaSelector::parse(text)
            .ok_or_else(|| invalid("ALLFOLD_RDMA_DEVICE", text, RdmaSelector::SYNTAX))
    }

    /// The host in `master_addr`, and any port after it.
    pub(crate) fn master(&self) -> Result<Option<(String, Option<u16>)>> {
        self.master_addr.as_deref().map(|text| host_port("MASTER_ADDR", text)).transpose()
    }

    /// The host in `advertise`, and any port after it.
    pub(crate) fn advertised(&self) -> Result<Option<(String, Option<u16>)>> {
        self.advertise.as_deref().map(|text| host_port("ALLFOLD_ADVERTISE", text)).transpose()
    }
}

pub(super) fn is_auto(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case("auto")
}

fn host_port(name: &str, text: &str) -> Result<(String, Option<u16>)> {
    match parse_host_port(text).map_err(|expected| invalid(name, text, expected))? {
        (_, Some(0)) => Err(invalid(name, text, A_PORT)),
        parsed => Ok(parsed),
    }
}
