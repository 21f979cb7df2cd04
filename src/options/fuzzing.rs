//! Entry points for fuzzing the parsers of settings.

use super::{Options, StoreUrl, text};

/// Reads `data` as lines of `NAME=value`, and as each kind of value.
pub fn settings(data: &[u8]) {
    let data = String::from_utf8_lossy(data);
    let lookup = |name: &str| {
        data.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    if let Ok(options) = Options::from_variables(lookup) {
        assert_eq!(options.validate(), Ok(()));
    }
    if let Ok(size) = text::parse_size(&data) {
        assert_eq!(text::parse_size(&size.to_string()), Ok(size));
    }
    let _ = text::parse_duration(&data);
    let _ = super::hostlist::first_host(&data);
    if let Ok(url @ StoreUrl::Tcp { .. }) = data.parse() {
        assert_eq!(url.to_string().parse(), Ok(url));
    }
}
