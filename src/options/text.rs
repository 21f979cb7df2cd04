//! Sizes, durations and addresses as people type them. Shared with the `allfold` program, and not
//! part of the stable interface.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

pub use allfold_transport::address::is_loopback_name;

/// What would have been accepted, to follow the word "expected".
pub type Expected = &'static str;

/// Reads `4096`, `64k`, `64KiB` or `1.5 MB`. Every multiple is a power of 1,024.
pub fn parse_size(text: &str) -> Result<usize, Expected> {
    let unit = |name: &str| {
        let power = match name.strip_suffix('b').unwrap_or(name) {
            "" | "byte" | "bytes" => 0,
            "k" | "ki" => 1,
            "m" | "mi" => 2,
            "g" | "gi" => 3,
            "t" | "ti" => 4,
            _ => return None,
        };
        Some(1 << (10 * power))
    };
    (quantity(text, unit).and_then(|bytes| bytes.try_into().ok()))
        .ok_or("a whole number of bytes, such as 4096, 64k or 1.5MiB")
}

/// Reads `30`, `30s`, `250 ms`, `5min` or `1.5h`. `none` and `inf` are [`Duration::MAX`].
pub fn parse_duration(text: &str) -> Result<Duration, Expected> {
    const SECOND: u128 = 1_000_000_000;
    let unlimited = ["none", "inf", "infinite", "infinity", "never", "unlimited"];
    if unlimited.contains(&text.trim().to_lowercase().as_str()) {
        return Ok(Duration::MAX);
    }
    let unit = |name: &str| match name {
        "us" | "µs" => Some(1_000),
        "ms" | "msec" | "millisecond" | "milliseconds" => Some(1_000_000),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60 * SECOND),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(3_600 * SECOND),
        "d" | "day" | "days" => Some(86_400 * SECOND),
        _ => None,
    };
    let duration = |nanos: u128| {
        Some(Duration::new((nanos / SECOND).try_into().ok()?, (nanos % SECOND) as u32))
    };
    (quantity(text, unit).and_then(duration))
        .ok_or("a time such as 30s, 250ms, 5min or 2h, a number of seconds, or none for no limit")
}

/// A decimal number times its unit, if that is a whole number.
fn quantity(text: &str, unit: impl Fn(&str) -> Option<u128>) -> Option<u128> {
    let text = text.trim().to_lowercase();
    let name = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number = &text[..text.len() - name.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let scaled = digits.checked_mul(unit(name.trim())?)?;
    let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    scaled.is_multiple_of(divisor).then_some(scaled / divisor)
}

/// Reads `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address. A link-local address may
/// have a zone, as in `fe80::1%eth0`. The host comes back without brackets.
pub fn parse_host_port(text: &str) -> Result<(String, Option<u16>), Expected> {
    const EXPECTED: Expected = "a host or host:port, such as node7, 10.0.0.7:29500 or [::1]:29500";
    let text = text.trim();
    let is_name = |it: &str| {
        !it.is_empty() && it.chars().all(|it| it.is_alphanumeric() || "-._".contains(it))
    };
    let is_v6 = |host: &str| match host.split_once('%') {
        Some((address, zone)) => {
            address.parse().is_ok_and(|it: Ipv6Addr| it.is_unicast_link_local()) && is_name(zone)
        }
        None => host.parse::<Ipv6Addr>().is_ok(),
    };
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !is_v6(text) && !text.ends_with(']') => {
            (host.trim(), Some(port.trim().parse().map_err(|_| EXPECTED)?))
        }
        _ => (text, None),
    };
    let host = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    (is_name(host) || is_v6(host)).then(|| (host.to_owned(), port)).ok_or(EXPECTED)
}

pub(super) const A_PORT: Expected = "a port from 1 to 65535";
pub(super) const PORTS: Expected = "a port or a rising range of ports, such as 50000-50100";

pub(super) fn parse_port(text: &str) -> Result<u16, Expected> {
    text.trim().parse().map_err(|_| A_PORT)
}

/// Reads `5000`, `5000-5100`, `5000:5100` or `5000..5100`. Both ends are included.
pub(super) fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, Expected> {
    let ends = ["-", ":", "..=", ".."].into_iter().find_map(|between| text.split_once(between));
    let (first, last) = ends.unwrap_or((text, text));
    Ok(parse_port(first).or(Err(PORTS))?..=parse_port(last).or(Err(PORTS))?)
}
