//! Where a store is.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::text::parse_host_port;
use super::variables::invalid;
use crate::{Error, Result};

/// Where a store is. It parses from `tcp://host:port`, `file:///path` or `redis://host:port`, or
/// from a directory's absolute path. It prints without any password.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreUrl {
    /// A stand-alone TCP store: allfold's or PyTorch's.
    #[non_exhaustive]
    Tcp {
        /// A name, or an address without brackets.
        host: String,
        /// The port.
        port: u16,
    },
    /// A directory that every rank can write to.
    File(PathBuf),
    /// A Redis server, by its whole URL. It needs the feature `redis`.
    Redis(String),
}

impl FromStr for StoreUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let implied = if Path::new(text).is_absolute() { "file" } else { "tcp" };
        let (scheme, rest) = text.split_once("://").unwrap_or((implied, text));
        let url = match scheme.to_lowercase().as_str() {
            _ if rest.is_empty() => None,
            "tcp" => match parse_host_port(rest.trim_end_matches('/')) {
                Ok((host, Some(port @ 1..))) => Some(Self::Tcp { host, port }),
                _ => None,
            },
            "file" => Some(Self::File(without_slash_before_drive(rest).into())),
            "redis" => Some(Self::Redis(format!("redis://{rest}"))),
            _ => None,
        };
        let expected = "tcp://host:port, file:///path or redis://host:port";
        url.ok_or_else(|| invalid("ALLFOLD_STORE", without_password(text), expected))
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp://[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::File(path) => write!(f, "file://{}", path.display()),
            Self::Redis(url) => f.write_str(&without_password(url)),
        }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `file:///C:/jobs` means `C:/jobs`.
fn without_slash_before_drive(path: &str) -> &str {
    match path.as_bytes() {
        [b'/', drive, b':', b'/' | b'\\', ..] if drive.is_ascii_alphabetic() => &path[1..],
        _ => path,
    }
}

fn without_password(url: &str) -> String {
    let start = url.find("://").map_or(0, |at| at + "://".len());
    match url[start..].rsplit_once('@') {
        Some((_, host)) => format!("{}***@{host}", &url[..start]),
        None => url.to_owned(),
    }
}
