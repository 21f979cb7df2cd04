//! A host as people write it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Host {
    Address(IpAddr),
    /// A link-local address and its interface, as in `fe80::1%eth0`, which the resolver reads.
    Zoned(String),
    Localhost,
    Name(String),
}

impl Host {
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let text = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = text.parse::<IpAddr>() {
            Self::Address(address.to_canonical())
        } else if text.contains('%') {
            Self::Zoned(text.to_owned())
        } else if text.trim_end_matches('.').eq_ignore_ascii_case("localhost") {
            Self::Localhost
        } else {
            Self::Name(text.to_owned())
        }
    }

    /// What errors call the store on this host's `port`.
    pub fn url(&self, port: u16) -> String {
        match self {
            Self::Address(address) => format!("tcp://{}", SocketAddr::new(*address, port)),
            Self::Zoned(text) => format!("tcp://[{text}]:{port}"),
            name => format!("tcp://{name}:{port}"),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Localhost => f.write_str("localhost"),
            Self::Zoned(text) | Self::Name(text) => f.write_str(text),
        }
    }
}
