//! `allfold status`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use allfold::__status::{LocalDevice, Printable, local_devices};
use allfold::{CallStatus, GroupStatus, RankStatus};
use serde_json::{Value, json};

use crate::{Result, Status, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one line of JSON, with every rank
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let mut devices = local_devices()?;
    devices.sort_by_key(|device| device.pid);
    output::print(if arguments.json { as_json(&devices).to_string() } else { as_text(&devices) })?;
    Ok(0)
}

/// The groups of each job, with the longest wait first.
fn jobs(devices: &[LocalDevice]) -> BTreeMap<Option<&str>, Vec<&GroupStatus>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for device in devices.iter().filter(|device| !device.groups.is_empty()) {
        jobs.entry(device.job.as_deref()).or_default().extend(&device.groups);
    }
    for groups in jobs.values_mut() {
        groups.sort_by_key(|it| {
            (Reverse((it.calls.first().map(|it| it.waited), it.ranks.len())), it.id)
        });
    }
    jobs
}

/// What is known of processes, other than as ranks of a group.
fn notes(devices: &[LocalDevice]) -> impl Iterator<Item = (u32, &String)> {
    devices.iter().flat_map(|it| it.rendezvous.iter().chain(&it.problem).map(|note| (it.pid, note)))
}

fn as_text(devices: &[LocalDevice]) -> String {
    let mut paragraphs = Vec::new();
    for (job, groups) in jobs(devices) {
        let job = job.map(|job| format!("job {}: ", Printable(job))).unwrap_or_default();
        paragraphs.extend(groups.iter().map(|group| format!("{job}{group}")));
    }
    let line = |(pid, note): (u32, &String)| match pid {
        0 => format!("a process on this host {}", Printable(note)),
        _ => format!("pid {pid} on this host {}", Printable(note)),
    };
    let lines: Vec<_> = notes(devices).map(line).collect();
    paragraphs.extend((!lines.is_empty()).then(|| lines.join("\n")));
    if paragraphs.is_empty() {
        return "no allfold job of this user is running on this host".to_owned();
    }
    paragraphs.join("\n\n")
}

fn as_json(devices: &[LocalDevice]) -> Value {
    let call = |call: &CallStatus| {
        json!({
            "operation": call.operation, "sequence": call.sequence, "tag": call.tag, "call": call.call,
            "waited_seconds": call.waited.as_secs_f64(), "waiting": call.waiting, "late": call.late,
        })
    };
    let rank = |RankStatus { peer, state, activity, .. }: &RankStatus| {
        json!({
            "rank": peer.rank, "host": peer.host, "pid": peer.pid,
            "state": state.to_string(), "activity": activity,
        })
    };
    let group = |job: Option<&str>, group: &GroupStatus| {
        json!({
            "id": format!("{:016x}", group.id), "job_id": job, "size": group.ranks.len(),
            "failure": group.failure,
            "calls": Value::from_iter(group.calls.iter().map(call)),
            "ranks": Value::from_iter(group.ranks.iter().map(rank)),
        })
    };
    let jobs = jobs(devices);
    let groups = jobs.iter().flat_map(|(&job, all)| all.iter().map(move |it| group(job, it)));
    let processes = notes(devices).map(|(pid, note)| json!({ "pid": pid, "activity": note }));
    json!({ "groups": Value::from_iter(groups), "processes": Value::from_iter(processes) })
}
