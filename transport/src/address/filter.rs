//! A user's choice of interfaces.

use std::net::IpAddr;

use super::network::{Interface, is_link_local};

/// More addresses than this add nothing but length to an info.
const MAX_ADDRESSES: usize = 8;

/// A list such as `ib,eth0`, `10.1.0.0/16` or `^docker,lo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter {
    wanted: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Pattern {
    /// The interface of this name or, if there is none, those whose names start so.
    Name(String),
    Exact(String),
    Prefix(String),
    Address(IpAddr),
    Range(IpAddr, u32),
}

impl Filter {
    /// What [`parse`](Self::parse) accepts.
    pub const SYNTAX: &str = "interface names, prefixes, addresses or CIDR ranges, separated by \
                              commas; those after a ^ are excluded";

    /// Reads a list. A `^` excludes the item it starts and all that follow, as in NCCL.
    pub fn parse(text: &str) -> Option<Self> {
        let (wanted, excluded) = text.split_once('^').unwrap_or((text, ""));
        let list = |text: &str| -> Option<Vec<_>> {
            let items = text.split([',', '^']).map(str::trim);
            items.filter(|item| !item.is_empty()).map(Pattern::parse).collect()
        };
        let filter = Self { wanted: list(wanted)?, excluded: list(excluded)? };
        (!filter.wanted.is_empty() || !filter.excluded.is_empty()).then_some(filter)
    }

    /// Whether it selects the same whatever the interfaces are.
    pub(super) fn names_only_loopback_addresses(&self) -> bool {
        let is_loopback = |it: &Pattern| matches!(it, Pattern::Address(at) if at.is_loopback());
        !self.wanted.is_empty() && self.wanted.iter().all(is_loopback)
    }

    /// The addresses selected, best first. Each pattern gives one address of each interface that it
    /// matches: `route` itself, or else one of its family.
    pub(super) fn select(&self, all: &[Interface], route: Option<IpAddr>) -> Vec<IpAddr> {
        let is_excluded = |it: &Interface| self.excluded.iter().any(|not| not.excludes(it));
        let mut candidates: Vec<_> = all.iter().filter(|it| !is_excluded(it)).collect();
        let route = route.filter(|route| !route.is_loopback());
        let narrowness = |ip: IpAddr| (ip.is_loopback(), is_link_local(ip) && Some(ip) != route);
        candidates.sort_by_key(|it| {
            let other_family = route.is_some_and(|route| route.is_ipv4() != it.address.is_ipv4());
            (Some(it.address) != route, narrowness(it.address), other_family, it.remoteness())
        });

        let everything = [Pattern::Prefix(String::new())];
        let mut chosen = Vec::new();
        for pattern in if self.wanted.is_empty() { &everything[..] } else { &self.wanted } {
            let mut names = Vec::new();
            for interface in candidates.iter().filter(|it| pattern.selects(it, all)) {
                if !names.contains(&&interface.name) {
                    names.push(&interface.name);
                    chosen.push(interface.address);
                }
            }
            // These can be bound although no interface lists them.
            if let Pattern::Address(address) = *pattern
                && (address.is_loopback() || address.is_unspecified())
            {
                chosen.push(address);
            }
        }

        // A peer on another host would take our loopback address for its own. And an interface
        // with only a link-local address is seldom meant, if others match.
        let widest = chosen.iter().copied().map(narrowness).min();
        let mut addresses = Vec::new();
        for address in chosen {
            if Some(narrowness(address)) == widest && !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        addresses.truncate(MAX_ADDRESSES);
        addresses
    }
}

impl Pattern {
    fn parse(item: &str) -> Option<Self> {
        let address = |text: &str| text.trim().trim_matches(['[', ']']).parse::<IpAddr>().ok();
        // As in `fe80::1%eth0`. The address alone finds its interface.
        let item = item.split_once('%').map_or(item, |(address, _zone)| address);
        if let Some((base, length)) = item.split_once('/') {
            let (base, length) = (address(base)?, length.trim().parse().ok()?);
            let width = if base.is_ipv4() { 32 } else { 128 };
            return (length <= width).then_some(Self::Range(base, length));
        }
        Some(match (address(item), item.strip_prefix('='), item.strip_suffix('*')) {
            (Some(address), ..) => Self::Address(address.to_canonical()),
            (_, Some(name), _) => Self::Exact(name.trim().to_lowercase()),
            (_, _, Some(prefix)) => Self::Prefix(prefix.to_lowercase()),
            _ => Self::Name(item.to_lowercase()),
        })
    }

    fn selects(&self, interface: &Interface, all: &[Interface]) -> bool {
        match self {
            // `eth1` must not bring in `eth10`.
            Self::Name(name) if all.iter().any(|it| it.name.to_lowercase() == *name) => {
                interface.name.to_lowercase() == *name
            }
            _ => self.excludes(interface),
        }
    }

    /// The broad reading, in which every name is a prefix.
    fn excludes(&self, interface: &Interface) -> bool {
        match self {
            Self::Name(start) | Self::Prefix(start) => {
                interface.name.to_lowercase().starts_with(start)
            }
            Self::Exact(name) => interface.name.to_lowercase() == *name,
            Self::Address(address) => interface.address == *address,
            Self::Range(base, length) => {
                let shared = match (*base, interface.address) {
                    (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
                    (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
                    _ => return false,
                };
                shared >= *length
            }
        }
    }
}
