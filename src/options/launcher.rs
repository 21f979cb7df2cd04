//! What each launcher says through its variables.

use std::path::{Path, PathBuf};

use super::slurm;
use super::text::parse_host_port;
use super::variables::{Variables, missing};
use crate::Result;

/// What the launcher has said, besides the rank and the size.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Launch {
    /// The launcher and how it was recognised.
    pub description: Option<String>,
    /// How many ranks it has put on this host.
    pub local_size: Option<usize>,
    /// Its name for the job: the same on every rank.
    pub job_id: Option<String>,
    pub meeting: Meeting,
    /// Where it has put this process, if rank 0 need not be on the host that `meeting` names.
    pub placement: Option<Placement>,
    /// An MPI library in this process may need PMI too.
    pub shares_pmi: bool,
}

/// A process's host, and its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Placement {
    pub node: usize,
    pub local_rank: usize,
}

/// What a launcher offers as a place to meet.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Meeting {
    #[default]
    Nothing,
    /// It already serves a store on the master's port.
    AgentStore,
    /// It names the job's first host, if it can, and a port can be derived from the job's id.
    Derived { host: Option<String> },
    /// It keeps this directory for the job on each host, and removes it afterwards.
    Directory(PathBuf),
    /// It speaks PMI-1 on this descriptor.
    Pmi(i32),
}

struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// The first of these that is set counts.
    size: &'static [&'static str],
    /// Gives nothing if the variables were only inherited.
    read: fn(&Variables, usize) -> Result<Option<Launch>>,
}

/// Innermost first: a launcher's processes inherit the variables of whatever started it.
const LAUNCHERS: [Launcher; 5] = [
    Launcher { name: "torchrun or the like", rank: "RANK", size: &["WORLD_SIZE"], read: torchrun },
    Launcher {
        name: "Paddle",
        rank: "PADDLE_TRAINER_ID",
        size: &["PADDLE_TRAINERS_NUM"],
        read: paddle,
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        read: open_mpi,
    },
    Launcher { name: "MPICH or the like", rank: "PMI_RANK", size: &["PMI_SIZE"], read: pmi },
    Launcher {
        name: "Slurm",
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        read: slurm::read,
    },
];

impl Launch {
    /// The rank, the size, and the rest.
    pub(super) fn detect(variables: &Variables) -> Result<(usize, usize, Self)> {
        for Launcher { name, rank: rank_name, size, read } in LAUNCHERS {
            let Some(rank) = variables.number(rank_name)? else { continue };
            let count = size.iter().find_map(|name| variables.number(name).transpose());
            let count = count.transpose()?;
            let Some(launch) = read(variables, count.unwrap_or(1))? else { continue };
            let count = count.ok_or_else(|| missing(size[0], rank_name))?;
            let description = Some(format!("{name}, since {rank_name} is set"));
            return Ok((rank, count, Self { description, ..launch }));
        }
        match variables.number("WORLD_SIZE")? {
            None | Some(1) => Ok((0, 1, Self::default())),
            Some(_) => Err(missing("RANK", "WORLD_SIZE")),
        }
    }
}

fn torchrun(variables: &Variables, _size: usize) -> Result<Option<Launch>> {
    let agent = variables.text("TORCHELASTIC_USE_AGENT_STORE")?;
    let has_store = agent.is_some_and(|it| it.eq_ignore_ascii_case("true") || it == "1");
    Ok(Some(Launch {
        local_size: variables.number("LOCAL_WORLD_SIZE")?,
        // The restart count is no part of it: each host's agent keeps its own, and they can differ.
        job_id: variables.text("TORCHELASTIC_RUN_ID")?,
        meeting: if has_store { Meeting::AgentStore } else { Meeting::Nothing },
        ..Launch::default()
    }))
}

fn paddle(variables: &Variables, size: usize) -> Result<Option<Launch>> {
    let endpoints = variables.text("PADDLE_TRAINER_ENDPOINTS")?;
    let name =
        if variables.has("PADDLE_MASTER") { "PADDLE_MASTER" } else { "PADDLE_TRAINER_ENDPOINTS" };
    let first = |list: &str| parse_host_port(list.split(',').next().unwrap_or_default());
    let master = variables.parse(name, first)?;
    let hosts: Vec<_> = (endpoints.iter().flat_map(|list| list.split(',')))
        .filter_map(|endpoint| Some(parse_host_port(endpoint).ok()?.0))
        .collect();
    let is_one_host = hosts.len() == size && hosts.iter().all(|host| *host == hosts[0]);
    Ok(Some(Launch {
        local_size: variables.number("PADDLE_LOCAL_SIZE")?.or(is_one_host.then_some(size)),
        // The master's own port is taken by Paddle's store, which speaks another protocol.
        job_id: master.as_ref().map(|(host, port)| format!("paddle-{host}-{}", port.unwrap_or(0))),
        meeting: master.map_or(Meeting::Nothing, |(host, _)| Meeting::Derived { host: Some(host) }),
        ..Launch::default()
    }))
}

fn open_mpi(variables: &Variables, _size: usize) -> Result<Option<Launch>> {
    // `allfold mpi` has set them for JAX, under MPICH's launcher.
    let is_ours = variables.text("OMPI_MCA_orte_hnp_uri")?.is_some_and(|it| it == "allfold");
    if is_ours && variables.has("MPI_LOCALNRANKS") && variables.has("PMI_RANK") {
        return Ok(None);
    }
    // The job's directory holds each rank's. It is private even where the server's, above it, is not.
    let own = variables.text("OMPI_FILE_LOCATION")?;
    let jobs = own.and_then(|own| Path::new(&own).parent().map(PathBuf::from));
    let directory = jobs.or(variables.text("PMIX_SERVER_TMPDIR")?.map(PathBuf::from));
    Ok(Some(Launch {
        local_size: variables.number("OMPI_COMM_WORLD_LOCAL_SIZE")?,
        job_id: variables.first(&["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"])?,
        meeting: directory.map_or(Meeting::Derived { host: None }, Meeting::Directory),
        ..Launch::default()
    }))
}

fn pmi(variables: &Variables, size: usize) -> Result<Option<Launch>> {
    let local_size = variables.number("MPI_LOCALNRANKS")?;
    // srun sets PMI's variables too, and its own say more. Only MPICH's sets the local count.
    if local_size.is_none()
        && variables.number("SLURM_PROCID")? == variables.number("PMI_RANK")?
        && variables.number("SLURM_STEP_NUM_TASKS")? == Some(size)
    {
        return slurm::read(variables, size);
    }
    let descriptor = variables.parse("PMI_FD", |text| {
        text.parse().ok().filter(|number| *number >= 0).ok_or("a file descriptor's number")
    })?;
    let meeting = descriptor.map_or(Meeting::Nothing, Meeting::Pmi);
    Ok(Some(Launch { local_size, meeting, ..Launch::default() }))
}
