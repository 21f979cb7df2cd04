//! `allfold doctor`.
//!
//! It uses only messages, since a collective that met one broken pair would end the whole group.

mod advice;
mod probe;
mod report;

use std::time::Duration;

use allfold::__text::parse_duration;
use allfold::{Context, Options};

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
    /// Print the report as one line of JSON
    #[arg(long)]
    json: bool,
}

fn parse_limit(text: &str) -> Result<Duration, &'static str> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).ok_or("a limit must be above zero")
}

pub fn main(arguments: &Arguments, invocation: Invocation) -> Result<Status> {
    // No rank is stopped after another fails: each may have findings to print, and none can hang.
    arguments.ranks.run(invocation, Duration::MAX, || {
        let options = match Options::from_env() {
            Ok(options) => options,
            Err(error) if arguments.json => return print(&Report::failed(None, &error), true),
            Err(error) => return Err(error.into()),
        };
        let mut shortened = options.clone();
        shortened.timeout = options.timeout.min(arguments.timeout);
        // Leaving waits this long for peers that may never answer.
        shortened.peer_timeout =
            options.peer_timeout.min(arguments.pair_timeout.max(Duration::from_secs(5)));
        match Context::from_options(&shortened) {
            Ok(context) => examine(&options, &context.with_timeout(arguments.pair_timeout))
                .map_or(Ok(0), |report| print(&report, arguments.json)),
            Err(error) => print(&Report::failed(Some(&options), &error), arguments.json),
        }
    })
}

/// The report that this rank should print. Rank 0 prints for all who can reach it, and the others
/// for themselves.
fn examine(options: &Options, context: &Context) -> Option<Report> {
    let findings = probe::every_peer(context);
    let mut report = Report::new(options, context, &findings);
    let is_reachable = |rank| findings.iter().any(|it| it.peer == rank && it.outcome.is_ok());
    let waiting = probe::with_long_timeout(context);
    if context.rank() == 0 {
        for rank in 1..context.size() {
            let theirs = is_reachable(rank).then(|| Report::receive(&waiting, rank).ok());
            report.append(theirs.flatten().unwrap_or_else(|| Report::missing(rank)));
        }
    } else if is_reachable(0) && report.deliver(&waiting).is_ok() {
        return None;
    }
    Some(report)
}

fn print(report: &Report, is_json: bool) -> Result<Status> {
    output::print(if is_json { serde_json::to_string(report)? } else { report.to_string() })?;
    Ok(if report.is_healthy() { 0 } else { 1 })
}
