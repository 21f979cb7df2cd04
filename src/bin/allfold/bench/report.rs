//! The table, and its JSON form.

use std::collections::BTreeMap;

use allfold::{Context, DType, LinkKind};

use super::arguments::Arguments;
use super::device::Device;
use super::operator::Operator;

pub struct Row {
    /// The size that was asked for.
    pub bytes: usize,
    pub count: usize,
    pub dtype: DType,
    pub operator: Option<Operator>,
    pub time_us: f64,
    /// Nothing if the results were not checked.
    pub wrong: Option<u64>,
}

impl Row {
    fn size(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// In gigabytes a second.
    fn algorithm_bandwidth(&self) -> f64 {
        if self.time_us > 0.0 { self.size() as f64 / self.time_us / 1e3 } else { 0.0 }
    }

    pub fn bus_bandwidth(&self, arguments: &Arguments, ranks: usize) -> f64 {
        self.algorithm_bandwidth() * arguments.operation.bus_factor(ranks)
    }

    pub fn format(&self, arguments: &Arguments, ranks: usize) -> String {
        let root = arguments.operation.has_root().then_some(arguments.root);
        let operator = self.operator.map(|operator| operator.to_string());
        let (algbw, busbw) = (self.algorithm_bandwidth(), self.bus_bandwidth(arguments, ranks));
        let (pattern, rate) = (arguments.pattern(), 1.0 / self.time_us.max(f64::EPSILON));
        if arguments.json {
            let mut object = serde_json::json!({
                "op": arguments.operation.to_string(), "ranks": ranks, "bytes": self.bytes,
                "count": self.count, "dtype": self.dtype.name(), "redop": operator, "root": root,
                "time_us": self.time_us, "algbw_gbps": algbw, "busbw_gbps": busbw,
                "wrong": self.wrong,
            });
            if let Some(pattern) = pattern {
                object["pattern"] = pattern.to_string().into();
                object["messages_per_s"] = (rate * 1e6).into();
            }
            return object.to_string();
        }
        let cells = [
            &self.size().to_string(),
            &self.count.to_string(),
            self.dtype.name(),
            operator.as_deref().unwrap_or("none"),
            &root.map_or("-1".to_owned(), |root| root.to_string()),
            &format!("{:.*}", if pattern.is_some() { 3 } else { 2 }, self.time_us),
            &format!("{algbw:.2}"),
            &if pattern.is_some() { format!("{rate:.3}") } else { format!("{busbw:.2}") },
            &self.wrong.map_or("N/A".to_owned(), |wrong| wrong.to_string()),
        ];
        line(' ', cells)
    }
}

fn line(mark: char, cells: [&str; 9]) -> String {
    let widths = [11, 11, 7, 7, 5, 11, 8, 8, 7];
    let cells = cells.iter().zip(widths).map(|(cell, width)| format!(" {cell:>width$}"));
    format!("{mark}{}", cells.collect::<String>().trim_end())
}

/// Says what is timed, and on what. Every rank must call it.
pub fn header(
    context: &Context,
    device: &Device,
    arguments: &Arguments,
) -> allfold::Result<String> {
    // Links are made when they are first used.
    context.barrier()?;
    let mut ranks = Vec::new();
    context
        .all_gather_bytes((describe_rank(context) + &device.describe()).as_bytes(), &mut ranks)?;

    let (operation, version) = (arguments.operation, env!("CARGO_PKG_VERSION"));
    let build =
        if cfg!(debug_assertions) { " (a debug build: do not trust its times)" } else { "" };
    let (pattern, last, unit) = match arguments.pattern() {
        Some(pattern) => (format!(" ({pattern})"), "rate", "(Mmsg/s)"),
        None => (String::new(), "busbw", "(GB/s)"),
    };
    let mut lines = vec![
        format!("# allfold {version}{build}: {operation}{pattern}, world size {}", context.size()),
        format!("# time: {}", arguments.timing),
    ];
    lines.extend(ranks.iter().map(|rank| format!("#   {}", String::from_utf8_lossy(rank))));
    lines.extend([
        "#".to_owned(),
        line('#', ["size", "count", "type", "redop", "root", "time", "algbw", last, "#wrong"]),
        line('#', ["(B)", "(elements)", "", "", "", "(us)", "(GB/s)", unit, ""]),
    ]);
    Ok(lines.join("\n"))
}

fn describe_rank(context: &Context) -> String {
    let traffic = context.traffic();
    let mut links = BTreeMap::<_, usize>::new();
    for kind in traffic.iter().filter_map(|it| it.link).filter(|&kind| kind != LinkKind::Local) {
        *links.entry(kind.to_string()).or_default() += 1;
    }
    let links: Vec<_> = links.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let links = if links.is_empty() { "none".to_owned() } else { links.join(", ") };
    let notes = context.explain();
    let kernels = notes.iter().find(|(topic, _)| *topic == "kernels").map_or("", |(_, name)| name);
    format!("{}: kernels {kernels}; links {links}", traffic[context.rank()].peer)
}

pub fn footer(wrong: Option<u64>, mean_bus_bandwidth: f64) -> String {
    let summary = match wrong {
        None => "not checked".to_owned(),
        Some(0) => "0 OK".to_owned(),
        Some(wrong) => format!("{wrong} FAILED"),
    };
    format!("# Out of bounds values : {summary}\n# Avg bus bandwidth    : {mean_bus_bandwidth:.4}")
}
