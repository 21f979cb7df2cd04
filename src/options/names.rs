//! The settings by the names of their variables, for reports and for finding misspelled ones.

use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use allfold_transport::log;

use super::Options;

const PREFIX: &str = "ALLFOLD_";
/// Settings that have no field, because the Python package and the program read them.
const WITHOUT_FIELD: [&str; 2] = ["ALLFOLD_REPLACE_GLOO", "ALLFOLD_MPI_PATH"];
/// Variables that the program sets for its ranks. Users do not set them.
const INTERNAL: [&str; 2] = ["ALLFOLD_ERROR_FILE", "ALLFOLD_JAX_BIND_ADDRESS"];
/// Variables with this prefix belong to the project's tests.
const TESTS: &str = "ALLFOLD_TEST_";

impl Options {
    /// Each setting that differs from its default, as its variable and value. It hides secrets.
    #[doc(hidden)]
    pub fn __changed(&self) -> Vec<(&'static str, String)> {
        let pairs = self.values().into_iter().zip(Self::default().values());
        let changed = pairs.filter(|(own, default)| own != default);
        changed.filter_map(|((name, value), _)| Some((name, value?))).collect()
    }

    /// Each setting that has no field and is set in this process, as its variable and value.
    #[doc(hidden)]
    pub fn __set_without_field() -> Vec<(&'static str, String)> {
        let read = |name: &'static str| {
            let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
            (!value.is_empty()).then_some((name, value))
        };
        WITHOUT_FIELD.into_iter().filter_map(read).collect()
    }

    /// A warning for each variable of this process that looks like a setting, but is none.
    #[doc(hidden)]
    pub fn __unknown_variables() -> Vec<String> {
        let names = std::env::vars_os().map(|(name, _)| name);
        unknown_variables(names, |name| std::env::var_os(name))
    }

    /// Logs those warnings, once in a process.
    pub(crate) fn log_unknown_variables() {
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        if log::is_enabled(log::Level::WARN) && !IS_DONE.swap(true, Relaxed) {
            Self::__unknown_variables().iter().for_each(|warning| log!(WARN, "{warning}"));
        }
    }

    /// Every setting's variable, and its value as one would type it.
    pub(super) fn values(&self) -> Vec<(&'static str, Option<String>)> {
        let keyword = |value: &dyn Debug| format!("{value:?}").to_lowercase();
        let time = |time| if time == Duration::MAX { "none".into() } else { format!("{time:?}") };
        let path = |path: &Path| path.display().to_string();
        let (tls, ports) = (self.tls.as_ref(), self.ports.as_ref());
        vec![
            ("RANK", Some(self.rank.to_string())),
            ("WORLD_SIZE", Some(self.size.to_string())),
            ("MASTER_ADDR", self.master_addr.clone()),
            ("MASTER_PORT", self.master_port.map(|port| port.to_string())),
            ("ALLFOLD_STORE", self.store.as_ref().map(ToString::to_string)),
            ("ALLFOLD_JOB_ID", self.job_id.clone()),
            ("ALLFOLD_TRANSPORT", Some(keyword(&self.transport))),
            ("ALLFOLD_RDMA_DEVICE", self.rdma_device.clone()),
            ("ALLFOLD_INTERFACE", self.interface.clone()),
            ("ALLFOLD_ADVERTISE", self.advertise.clone()),
            ("ALLFOLD_PORTS", ports.map(|it| format!("{}-{}", it.start(), it.end()))),
            ("ALLFOLD_TIMEOUT", Some(time(self.timeout))),
            ("ALLFOLD_PEER_TIMEOUT", Some(time(self.peer_timeout))),
            ("ALLFOLD_SECRET", self.secret.as_ref().map(|_| "***".to_owned())),
            ("ALLFOLD_TLS_CERT", tls.map(|it| path(&it.certificate))),
            ("ALLFOLD_TLS_KEY", tls.map(|it| path(&it.key))),
            ("ALLFOLD_TLS_CA", tls.map(|it| path(&it.ca))),
            ("ALLFOLD_HOST_ID", self.host_id.clone()),
            ("ALLFOLD_PRECISION", Some(self.precision.to_string())),
            ("ALLFOLD_ALGORITHM", self.algorithm.clone()),
            ("ALLFOLD_STREAMS", Some(self.streams.to_string())),
            ("ALLFOLD_RECONNECT", Some(if self.reconnect { "on" } else { "off" }.to_owned())),
            ("ALLFOLD_ZERO_COPY", Some(keyword(&self.zero_copy))),
            ("ALLFOLD_LOG", self.log.map(|level| keyword(&level))),
            ("ALLFOLD_STALL_WARNING", Some(time(self.stall_warning))),
            ("ALLFOLD_TRACE", self.trace.as_deref().map(path)),
            ("ALLFOLD_NCCL_PATH", self.nccl_path.as_deref().map(path)),
        ]
    }
}

/// The warnings for the variables called `names`. They show no value, since it may be a secret.
pub(super) fn unknown_variables(
    names: impl Iterator<Item = OsString>,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Vec<String> {
    let with_field = Options::default().values().into_iter().map(|(name, _)| name);
    let settings: Vec<_> = with_field.chain(WITHOUT_FIELD).collect();
    let warning = |name: OsString| {
        let name = name.to_string_lossy();
        let upper = name.to_uppercase();
        let stem = upper.strip_prefix(PREFIX).filter(|_| !upper.starts_with(TESTS))?;
        let value = lookup(&name).filter(|it| !it.as_encoded_bytes().trim_ascii().is_empty())?;
        let is_known = settings.iter().chain(&INTERNAL).any(|known| *known == upper);
        // Windows finds a variable whatever the case of its name.
        if is_known && lookup(&upper) == Some(value) {
            return None;
        }
        let nearest =
            settings.iter().max_by(|a, b| likeness(stem, a).total_cmp(&likeness(stem, b)))?;
        let name = name.escape_debug();
        Some(format!("{name} is not a setting, and is ignored. Did you mean {nearest}?"))
    };
    let mut warnings: Vec<_> = names.filter_map(warning).collect();
    warnings.sort();
    warnings
}

/// The first measure allows for mistyped letters, and the second for a missing or extra word.
fn likeness(stem: &str, name: &str) -> f64 {
    let other = name.trim_start_matches(PREFIX);
    strsim::normalized_damerau_levenshtein(stem, other) + strsim::sorensen_dice(stem, other)
}
