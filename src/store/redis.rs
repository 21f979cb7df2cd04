//! A store in a Redis server.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allfold_transport::sys::Birth;
use bytes::Bytes;
use redis::{
    Client, Cmd, Connection, ConnectionAddr, ConnectionInfo, FromRedisValue, IntoConnectionInfo,
    RedisResult, cmd,
};

use super::rules::{OPERATION, check_sizes};
use super::{Store, limit, poll};
use crate::{Error, Result};

/// For connecting, and for each reply.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Redis runs a script as one step.
const COMPARE_SET: &str = "
    local current = redis.call('GET', KEYS[1])
    if (current or '') ~= ARGV[1] then return current or ARGV[1] end
    redis.call('SET', KEYS[1], ARGV[2])
    return ARGV[2]";

/// A store in a Redis server, whose keys are Redis's own. It needs the feature `redis`.
///
/// A server that is silent for 30 seconds fails the call. In a forked child every call gives
/// [`Error::Forked`].
pub struct RedisStore {
    server: Server,
    /// `None` after a failure, which may have left a reply on its way.
    connection: Mutex<Option<Connection>>,
    /// This host's end of the route, and the server's.
    route: Option<(IpAddr, IpAddr)>,
    birth: Birth,
}

struct Server {
    /// The URL, less its user, password and database.
    name: String,
    info: ConnectionInfo,
}

impl RedisStore {
    /// Connects to `redis://[[user]:password@]host[:port][/database]`.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the URL is not valid, or the server cannot be reached or refuses the
    /// password. No error shows the password.
    pub fn connect(url: &str) -> Result<Self> {
        let mut server = Server::parse(url)?;
        let (connection, address) = server.find()?;
        Ok(Self {
            server,
            connection: Mutex::new(Some(connection)),
            route: address.and_then(|address| Some((source_for(address)?, address.ip()))),
            birth: Birth::now(),
        })
    }

    fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        if self.birth.is_forked() {
            return Err(Error::Forked { operation: OPERATION });
        }
        let mut kept = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let connection = kept.take().map_or_else(|| self.server.open(), Ok);
        let reply = connection.and_then(|mut connection| {
            connection.set_read_timeout(Some(limit::shorten(TIMEOUT)))?;
            command.query(&mut connection).inspect(|_| *kept = Some(connection))
        });
        reply.map_err(|error| self.server.error(error))
    }
}

impl Server {
    fn parse(url: &str) -> Result<Self> {
        // Such a password would be read as a host and a port, and shown in errors.
        let authority = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        let unescaped = authority.is_some_and(|(login, _)| login.contains(['/', '?', '#']));
        let info = url.trim().into_connection_info().ok().filter(|_| !unescaped).ok_or_else(|| {
            Error::store(
                "redis://",
                "the URL is not valid: expected redis://[[user]:password@]host[:port][/database], \
                 with any /, ? or # in the password percent-encoded",
            )
        })?;
        Ok(Self { name: format!("redis://{}", info.addr), info })
    }

    /// Connects, and settles on the first of the host's addresses that answers.
    fn find(&mut self) -> Result<(Connection, Option<SocketAddr>)> {
        let ConnectionAddr::Tcp(host, port) = self.info.addr.clone() else {
            return Ok((self.open().map_err(|error| self.error(error))?, None));
        };
        let mut failure = self.error("its name has no address");
        for address in (host, port).to_socket_addrs().map_err(|error| self.error(error))? {
            self.info.addr = ConnectionAddr::Tcp(address.ip().to_string(), port);
            match self.open() {
                Ok(connection) => return Ok((connection, Some(address))),
                Err(error) if error.is_io_error() => failure = self.error(error),
                Err(error) => return Err(self.error(error)),
            }
        }
        Err(failure)
    }

    fn open(&self) -> RedisResult<Connection> {
        let timeout = limit::shorten(TIMEOUT);
        let mut connection =
            Client::open(self.info.clone())?.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        // A missing password shows only at the first command.
        cmd("PING").exec(&mut connection)?;
        Ok(connection)
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        let cause = cause.to_string();
        // A server quotes the arguments of a command that it does not know.
        match self.info.redis.password.as_deref() {
            None | Some("") => Error::store(&self.name, cause),
            Some(password) => Error::store(&self.name, cause.replace(password, "***")),
        }
    }
}

/// The address from which this host reaches `server`. Connecting a UDP socket sends nothing.
fn source_for(server: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(server).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

impl Store for RedisStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        check_sizes(&[key], &[value])?;
        self.query(cmd("SET").arg(key).arg(value))
    }

    fn get(&self, key: &str) -> Result<Option<Bytes>> {
        check_sizes(&[key], &[])?;
        Ok(self.query::<Option<Vec<u8>>>(cmd("GET").arg(key))?.map(Bytes::from))
    }

    fn wait(&self, keys: &[&str], timeout: Duration) -> Result<()> {
        poll::wait(keys, timeout, |key| self.query(cmd("EXISTS").arg(key)))
    }

    fn add(&self, key: &str, amount: i64) -> Result<i64> {
        check_sizes(&[key], &[])?;
        self.query(cmd("INCRBY").arg(key).arg(amount))
    }

    fn compare_set(&self, key: &str, expected: &[u8], desired: &[u8]) -> Result<Bytes> {
        check_sizes(&[key], &[expected, desired])?;
        let mut script = cmd("EVAL");
        script.arg(COMPARE_SET).arg(1).arg(key).arg(expected).arg(desired);
        self.query::<Vec<u8>>(&script).map(Bytes::from)
    }

    fn delete(&self, key: &str) -> Result<bool> {
        check_sizes(&[key], &[])?;
        self.query(cmd("DEL").arg(key))
    }

    fn local_address(&self) -> Option<IpAddr> {
        self.route.map(|(local, _)| local)
    }

    fn server_address(&self) -> Option<IpAddr> {
        self.route.map(|(_, server)| server)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("server", &self.server.name).finish_non_exhaustive()
    }
}
