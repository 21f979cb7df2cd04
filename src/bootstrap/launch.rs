//! Opens or hosts the store that a launcher's ranks meet in.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allfold_transport::address::Route;
use allfold_transport::log;

use super::address_table::{AddressTable, is_alone, out_of_range};
use super::deadline::Deadline;
use super::entry::{self, Listener, Notes};
use super::keyspace::Keyspace;
use super::pmi;
use super::registration::timed_out;
use super::rendezvous::{FAILURE_LINGER, PURPOSE, Participant, form};
use super::store_location::{self, LOOPBACK, StoreLocation};
use crate::status::Phase;
use crate::store::{FileStore, Store, TcpStore, TcpStoreOptions, TcpStoreServer};
use crate::{Error, Options, Result, StoreUrl};

/// How long a rank that is out of range looks for a store in which to tell the others.
const OUT_OF_RANGE_LIMIT: Duration = Duration::from_secs(5);
/// How many times a rank starts again after an embedded store has closed during the rendezvous.
const RETRIES: usize = 2;
/// How long a rank waits for the host of a new store to say that it is in the rendezvous.
const HOST_DELAY: Duration = Duration::from_millis(100);
/// How long a rank looks for a store that has closed while its host was in the rendezvous.
const RECONNECT_LIMIT: Duration = Duration::from_millis(500);

/// Where PMI has said that rank 0 hosts its store. PMI can be asked only once.
static ANNOUNCED: Mutex<Option<SocketAddr>> = Mutex::new(None);

/// Meets the other ranks wherever `options` and the launcher say.
pub(crate) fn from_launcher(listener: &dyn Listener, options: &Options) -> Result<AddressTable> {
    let Options { rank, size, .. } = *options;
    let mut notes = Notes::default();
    let launcher = options.launch.description.as_deref().unwrap_or("none detected");
    notes.add("launcher", format!("rank {rank} of {size} ({launcher})"));
    if is_alone(rank, size, options)? {
        return Ok(AddressTable::alone(listener, options, notes));
    }
    let (location, reason) = StoreLocation::choose(options)?;
    let limit = if rank < size { options.timeout } else { options.timeout.min(OUT_OF_RANGE_LIMIT) };
    let startup = Startup { listener, options, reason, notes, deadline: Deadline::after(limit) };
    let table = match location {
        StoreLocation::External(url) => startup.external(&url, startup.store_options()),
        StoreLocation::Agent { host, port } => {
            let plain = TcpStoreOptions { secret: None, tls: None, ..startup.store_options() };
            startup.external(&StoreUrl::Tcp { host, port }, plain)
        }
        StoreLocation::Embedded { host, port } => startup.embedded(&host, port, None),
        StoreLocation::Announced(descriptor) => startup.announced(descriptor),
    };
    match table {
        Err(Error::TimedOut { .. } | Error::Store { .. }) if rank >= size => {
            Err(out_of_range(rank, size))
        }
        table => table,
    }
}

/// What a rank needs to open the store and meet the other ranks in it.
struct Startup<'a> {
    listener: &'a dyn Listener,
    options: &'a Options,
    /// Why the location was chosen.
    reason: &'static str,
    notes: Notes,
    deadline: Deadline,
}

impl Startup<'_> {
    fn store_options(&self) -> TcpStoreOptions {
        TcpStoreOptions { timeout: self.deadline.limit, ..self.options.into() }
    }

    fn external(&self, url: &StoreUrl, tcp: TcpStoreOptions) -> Result<AddressTable> {
        let store: Box<dyn Store> = match url {
            StoreUrl::Tcp { host, port } => Box::new(TcpStore::connect(host, *port, &tcp)?),
            StoreUrl::File(directory) => Box::new(FileStore::open(directory)?),
            #[cfg(feature = "redis")]
            StoreUrl::Redis(url) => Box::new(crate::store::RedisStore::connect(url)?),
            #[cfg(not(feature = "redis"))]
            StoreUrl::Redis(_) => return Err(Error::store(url, "it needs the feature `redis`")),
        };
        self.meet_in(&store, url, false)
    }

    /// Meets in a store that a rank hosts, and may have `bound` already.
    fn embedded(
        &self,
        host: &str,
        port: u16,
        mut bound: Option<TcpStoreServer>,
    ) -> Result<AddressTable> {
        let url = StoreUrl::Tcp { host: host.to_owned(), port };
        let mut tcp = self.store_options();
        let should_host = bound.is_some() || store_location::is_host(self.options, host);
        let (mut lost, mut was_hosted) = (None, false);
        for _ in 0..=RETRIES {
            let server = match bound.take() {
                None if should_host => self.host_store(host, port, &tcp).map(Some),
                bound => Ok(bound),
            };
            // A taken port may belong to a store: the program's own, or that of another rank 0.
            tcp.timeout = match (&server, &lost) {
                (Err(Error::System { kind: ErrorKind::AddrInUse, .. }), _) => FAILURE_LINGER,
                (Err(error), _) => return Err(error.clone()),
                (Ok(_), Some(_)) if was_hosted => RECONNECT_LIMIT,
                (Ok(_), Some(_)) => self.options.peer_timeout,
                (Ok(_), None) => Duration::MAX,
            }
            .min(self.deadline.left());
            if !should_host {
                self.listener.note(Phase::AwaitingHost(url.to_string()));
            }
            let connecting = Deadline::after(tcp.timeout);
            let store = match TcpStore::connect(host, port, &tcp) {
                Ok(store) => store,
                Err(error) if should_host || self.options.rank == 0 => {
                    return Err(server.err().unwrap_or(error));
                }
                Err(error) if connecting.has_passed() => {
                    log!(WARN, "the store that a rank should host did not answer: {error}");
                    return Err(lost.unwrap_or_else(|| timed_out(self.deadline.limit, vec![0])));
                }
                Err(error) => return Err(error),
            };
            let is_host = matches!(server, Ok(Some(_)));
            let is_on_loopback = matches!(&server, Ok(Some(it)) if it.address().ip().is_loopback());
            let keyspace = Keyspace::new(&store, PURPOSE, self.options);
            if is_host {
                keyspace.set_hosted(true)?;
            } else {
                was_hosted = keyspace.is_hosted(HOST_DELAY) == Ok(true);
            }
            match self.meet_in(&store, &url, is_host) {
                // Unless it `was_hosted`, this may have been the previous rendezvous's store.
                Err(error @ Error::Store { .. }) if !is_host => {
                    let reason = format!("the store that rank 0 hosts has gone: {error}");
                    lost = Some(Error::Rendezvous { ranks: vec![0], reason });
                }
                Err(error @ Error::TimedOut { .. }) if is_on_loopback => {
                    log!(
                        WARN,
                        "ranks on other hosts cannot reach the store at {url}. If the job has any, \
                         set MASTER_ADDR here to this host's name or address"
                    );
                    return Err(error);
                }
                table => return table,
            }
        }
        Err(lost.unwrap_or_else(|| Error::rendezvous("the store keeps closing")))
    }

    /// `localhost` means loopback only, unless the launcher says that ranks will come from elsewhere.
    fn host_store(&self, host: &str, port: u16, tcp: &TcpStoreOptions) -> Result<TcpStoreServer> {
        let spans_hosts = self.options.launch.local_size.is_some_and(|it| it < self.options.size);
        match spans_hosts && host.eq_ignore_ascii_case("localhost") {
            true => TcpStoreServer::__bind_everywhere(host, port, tcp),
            false => TcpStoreServer::bind(host, port, tcp),
        }
    }

    fn announced(&self, descriptor: i32) -> Result<AddressTable> {
        let mut known = ANNOUNCED.lock().unwrap_or_else(PoisonError::into_inner);
        let (address, server) = match *known {
            Some(address) => (address, None),
            None => {
                let hosted = (self.options.rank == 0).then(|| self.host_anywhere()).transpose()?;
                let (own, server) = hosted.unzip();
                (self.broadcast(descriptor, own)?, server)
            }
        };
        *known = Some(address);
        drop(known);
        self.embedded(&address.ip().to_string(), address.port(), server)
    }

    /// Starts a store on a free port, at an address that the other ranks should be able to reach.
    fn host_anywhere(&self) -> Result<(SocketAddr, TcpStoreServer)> {
        let is_one_host = self.options.is_one_host(self.options.size);
        let plan =
            entry::plan(if is_one_host { Route::OneHost } else { Route::Unknown }, self.options)?;
        let host = plan.listen.first().map_or(LOOPBACK.to_owned(), ToString::to_string);
        let server = TcpStoreServer::bind(&host, 0, &self.store_options())?;
        let bound = server.address();
        let published = plan.publish(&[bound]).addresses.first().map_or(bound.ip(), SocketAddr::ip);
        Ok((SocketAddr::new(published, bound.port()), server))
    }

    fn broadcast(&self, descriptor: i32, own: Option<SocketAddr>) -> Result<SocketAddr> {
        let own = own.map(|address| address.to_string());
        let text = pmi::Channel::open(descriptor, self.deadline)
            .and_then(|channel| match self.options.launch.shares_pmi {
                true => channel.broadcast_and_stay_open(own.as_deref()),
                false => pmi::broadcast(channel, own.as_deref()),
            })
            .map_err(|error| match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::rendezvous(format!(
                    "not every rank reached the launcher's barrier within {:?}",
                    self.deadline.limit
                )),
                _ => Error::rendezvous(format!(
                    "could not speak PMI on descriptor {descriptor}: {error}. Set MASTER_ADDR and \
                     MASTER_PORT, or ALLFOLD_STORE, to do without it"
                )),
            })?;
        text.parse()
            .map_err(|_| Error::rendezvous(format!("PMI gave {text:?} for the store's address")))
    }

    fn meet_in(&self, store: &dyn Store, url: &StoreUrl, is_host: bool) -> Result<AddressTable> {
        let Self { listener, options, .. } = *self;
        let mut notes = self.notes.clone();
        notes.add("store", format!("{url} ({})", self.reason));
        let name = if let StoreUrl::Tcp { host, .. } = url { Some(host.as_str()) } else { None };
        // A job that names a store on the network may grow beyond its launcher's one host.
        let may_spread = options.store.is_some() && store.local_address().is_some();
        let is_one_host = options.is_one_host(options.size) && !may_spread;
        let me = Participant {
            rank: options.rank,
            size: options.size,
            is_one_host,
            hosts_store: is_host,
        };
        form(listener, (store, name), me, self.deadline, options, notes)
    }
}
