//! Reaches a server that may not have started yet.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use allfold_transport::address::{System, zones_to_dial};
use allfold_transport::is_hang_up;
use allfold_transport::sys::{descriptor_shortage, explain};
use tokio::net::lookup_host;
use tokio::select;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::link::Link;
use crate::store::tcp::connection::Setup;
use crate::store::tcp::host::Host;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A server that is flooded or leaving hangs up now and then. One that always does will not have us.
const MAX_HANGUPS: u32 = 8;

/// Tries all of `host`'s addresses side by side, again and again, until one has a store or `limit`
/// passes. The error is a reason, in words.
pub(super) async fn dial(
    host: &Host,
    port: u16,
    setup: &Arc<Setup>,
    limit: Duration,
) -> Result<Link, String> {
    let mut search = Search::default();
    timeout(limit, search.run(host, port, setup)).await.unwrap_or_else(|_| {
        let causes: Vec<_> = search.causes.iter().map(|(at, why)| format!("{at}: {why}")).collect();
        let causes = if causes.is_empty() { "no answer".to_owned() } else { causes.join("; ") };
        Err(format!("could not connect within {limit:?} ({causes})"))
    })
}

#[derive(Default)]
struct Search {
    attempts: JoinSet<(SocketAddr, io::Result<Link>)>,
    attempting: HashSet<SocketAddr>,
    hangups: u32,
    /// The last failure at each name or address.
    causes: BTreeMap<String, String>,
}

impl Search {
    async fn run(&mut self, host: &Host, port: u16, setup: &Arc<Setup>) -> Result<Link, String> {
        let mut pause = FIRST_PAUSE;
        loop {
            // A scheduler may publish the name only once that host has started.
            match resolve(host, port).await {
                Ok(addresses) => addresses.into_iter().for_each(|at| self.attempt(at, setup)),
                Err(error) if descriptor_shortage(&error).is_some() => return Err(explain(&error)),
                Err(error) => drop(self.causes.insert(host.to_string(), error.to_string())),
            }
            let mut round = std::pin::pin!(sleep(pause));
            loop {
                select! {
                    Some(Ok((address, outcome))) = self.attempts.join_next() => match outcome {
                        Ok(link) => return Ok(link),
                        Err(error) => self.failed(address, &error)?,
                    },
                    () = &mut round => break,
                }
            }
            // The pause stays short next to the time already waited.
            pause = pause.mul_f32(1.2).min(LONGEST_PAUSE);
        }
    }

    fn attempt(&mut self, address: SocketAddr, setup: &Arc<Setup>) {
        if self.attempting.insert(address) {
            let setup = setup.clone();
            self.attempts.spawn(async move { (address, Link::open(address, &setup).await) });
        }
    }

    /// Notes `error`, and passes it on if trying again cannot help.
    fn failed(&mut self, address: SocketAddr, error: &io::Error) -> Result<(), String> {
        self.attempting.remove(&address);
        let cause = explain(error);
        match error.kind() {
            // A firewall's refusal has an OS code, and may spare another address.
            ErrorKind::PermissionDenied if error.raw_os_error().is_none() => return Err(cause),
            ErrorKind::InvalidData | ErrorKind::ResourceBusy => return Err(cause),
            // Another address's attempt may be what holds the last descriptor.
            _ if descriptor_shortage(error).is_some() && self.attempting.is_empty() => {
                return Err(cause);
            }
            _ if is_hang_up(error) => self.hangups += 1,
            _ => {}
        }
        if self.hangups == MAX_HANGUPS {
            return Err(format!(
                "{address} keeps hanging up ({cause}): it is not a store, or only one end uses TLS"
            ));
        }
        self.causes.insert(address.to_string(), cause);
        Ok(())
    }
}

async fn resolve(host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
    let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let found: Vec<SocketAddr> = match host {
        Host::Name(text) | Host::Zoned(text) => lookup_host((text.as_str(), port)).await?.collect(),
        Host::Address(address) if !address.is_unspecified() => vec![(*address, port).into()],
        // A server that listens everywhere gives its address as unspecified.
        Host::Address(_) | Host::Localhost => loopback.map(|it| (it, port).into()).into(),
    };
    let with_zones = |address| match address {
        SocketAddr::V6(v6) if v6.scope_id() != 0 => vec![address],
        _ => zones_to_dial(&System, address, &[]),
    };
    Ok(found.into_iter().flat_map(with_zones).collect())
}
