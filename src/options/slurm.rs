//! What Slurm says about a job step.

use super::hostlist::first_host;
use super::launcher::{Launch, Meeting, Placement};
use super::variables::Variables;
use crate::Result;

/// Slurm numbers the batch script and salloc's shell from here up.
const SPECIAL_STEPS: u32 = 0xFFFF_FFF0;

/// Gives nothing unless this process is a task of a step, or a part of one.
pub(super) fn read(variables: &Variables, size: usize) -> Result<Option<Launch>> {
    let step = variables.first(&["SLURM_STEP_ID", "SLURM_STEPID"])?;
    let step = step.and_then(|step| step.parse::<u32>().ok()).filter(|it| *it < SPECIAL_STEPS);
    let Some(step) = step else { return Ok(None) };
    if is_typed_at_a_prompt(variables)? {
        return Ok(None);
    }
    let job = variables.first(&["SLURM_JOB_ID", "SLURM_JOBID"])?.unwrap_or_default();
    let placement = variables.number("SLURM_NODEID")?.zip(variables.number("SLURM_LOCALID")?);
    Ok(Some(Launch {
        local_size: (variables.number("SLURM_STEP_NUM_NODES")? == Some(1)).then_some(size),
        job_id: Some(format!("slurm-{job}.{step}")),
        meeting: Meeting::Derived { host: variables.parse("SLURM_STEP_NODELIST", first_host)? },
        placement: placement.map(|(node, local_rank)| Placement { node, local_rank }),
        ..Launch::default()
    }))
}

/// Whether somebody started this process in the shell of `srun --pty bash`. The other tasks of that
/// step have no terminal, so their shells have exited.
///
/// `SLURM_PTY_PORT` alone does not tell. The tasks of `srun --pty ./train` have it too, and so does
/// every step that is started from that shell or from salloc's.
fn is_typed_at_a_prompt(variables: &Variables) -> Result<bool> {
    if !variables.has("SLURM_PTY_PORT") || variables.number("SLURM_PROCID")? != Some(0) {
        return Ok(false);
    }
    let Some(task) = variables.number("SLURM_TASK_PID")? else { return Ok(true) };
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    Ok(is_shell_job(&String::from_utf8_lossy(&stat), task))
}

/// Whether the process with this `stat` has a terminal, and has left the process group of `task`.
/// An interactive shell gives each command a group of its own, and a script does not.
pub(super) fn is_shell_job(stat: &str, task: usize) -> bool {
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    match after_name.split_whitespace().collect::<Vec<_>>()[..] {
        [_state, _parent, group, _session, terminal, ..] => {
            terminal != "0" && group.parse() != Ok(task)
        }
        _ => false,
    }
}
