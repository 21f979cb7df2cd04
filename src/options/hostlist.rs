//! Slurm's lists of hosts.

use super::text::Expected;

/// The first host of a list such as `rack[1-2]-node[007,009-012],login1`.
pub(super) fn first_host(list: &str) -> Result<String, Expected> {
    const EXPECTED: Expected = "a Slurm host list, such as node[01-04,07]";
    let mut host = String::new();
    let mut rest = list.trim();
    loop {
        let (plain, tail) = rest.split_at(rest.find(['[', ']', ',', ' ']).unwrap_or(rest.len()));
        host.push_str(plain);
        let Some(tail) = tail.strip_prefix('[') else {
            return if host.is_empty() || tail.starts_with(']') { Err(EXPECTED) } else { Ok(host) };
        };
        let (ranges, after) = tail.split_once(']').ok_or(EXPECTED)?;
        let number = ranges.split([',', '-']).next().unwrap_or_default().trim();
        number.parse::<u64>().map_err(|_| EXPECTED)?;
        host.push_str(number);
        rest = after;
    }
}
