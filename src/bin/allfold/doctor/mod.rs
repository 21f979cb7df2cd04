//! `allfold doctor`.
//!
//! It uses only messages, since a collective that met one broken pair would end the whole group.

mod advice;
mod probe;
mod report;

use std::time::Duration;

use allfold::__text::parse_duration;
use allfold::{Context, Error, Options};

use self::report::Report;
use crate::launch::Ranks;
use crate::{Invocation, Result, Status, output};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    ranks: Ranks,
    /// How long to wait for every rank to start, if ALLFOLD_TIMEOUT is not shorter
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_limit)]
    timeout: Duration,
    /// How long to wait for a peer's answer
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_limit)]
    pair_timeout: Duration,
}

fn parse_limit(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or("a limit must be above zero")
}

pub fn main(arguments: &Arguments, invocation: Invocation) -> Result<Status> {
    // Every wait has its limit, and every rank may have something to say.
    arguments.ranks.run(invocation, Duration::MAX, || {
        let mut options = Options::from_env()?;
        options.timeout = options.timeout.min(arguments.timeout);
        // Leaving waits this long for peers that may never answer.
        options.peer_timeout =
            options.peer_timeout.min(arguments.pair_timeout.max(Duration::from_secs(5)));
        match Context::from_options(&options) {
            Ok(context) => examine(&context.with_timeout(arguments.pair_timeout)),
            Err(error) => output::print(no_rendezvous(&options, &error)).map(|_| 1),
        }
    })
}

/// Rank 0 prints for all who can reach it, and the others for themselves.
fn examine(context: &Context) -> Result<Status> {
    let findings = probe::every_peer(context);
    let mut report = Report::new(context, &findings);
    let is_reachable = |rank| findings.iter().any(|it| it.peer == rank && it.outcome.is_ok());
    let waiting = probe::with_long_timeout(context);
    if context.rank() == 0 {
        for rank in 1..context.size() {
            let theirs = is_reachable(rank).then(|| Report::receive(&waiting, rank).ok());
            report.append(theirs.flatten().unwrap_or_else(|| Report::missing(rank)));
        }
    } else if is_reachable(0) && report.deliver(&waiting).is_ok() {
        return Ok(0);
    }
    output::print(&report)?;
    Ok(if report.is_healthy() { 0 } else { 1 })
}

fn no_rendezvous(options: &Options, error: &Error) -> String {
    let settings = [
        ("ALLFOLD_STORE", options.store.as_ref().map(ToString::to_string)),
        ("MASTER_ADDR", options.master_addr.clone()),
        ("MASTER_PORT", options.master_port.map(|port| port.to_string())),
        ("ALLFOLD_INTERFACE", options.interface.clone()),
        ("ALLFOLD_ADVERTISE", options.advertise.clone()),
        ("ALLFOLD_PORTS", options.ports.as_ref().map(|it| format!("{}-{}", it.start(), it.end()))),
        ("ALLFOLD_SECRET", options.secret.as_ref().map(|_| "set".to_owned())),
        ("ALLFOLD_TLS_CERT", options.tls.as_ref().map(|it| it.certificate.display().to_string())),
        ("job id", options.job_id.clone()),
    ];
    let mut text = format!("rank {} of {} could not join the job\n", options.rank, options.size);
    for (name, value) in settings {
        text += &format!("  {name:<18} {}\n", value.as_deref().unwrap_or("not set"));
    }
    text + &format!("FAILED: {error}\nadvice: {}", advice::for_rendezvous(error))
}
