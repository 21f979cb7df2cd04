//! `allfold run`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use allfold::__text::{parse_duration, parse_host_port};
use allfold::Options;

use crate::environment::parse_variable;
use crate::launch::{self, Job, Layout};
use crate::mpi::Library;
use crate::{Result, Status, output};

/// torchrun's default.
const MASTER_PORT: u16 = 29500;
const MAX_NODES: usize = 65_536;
/// The variables in which schedulers and job scripts count hosts. The first that is set counts.
const NODE_COUNTS: [&str; 7] = [
    "SLURM_STEP_NUM_NODES",
    "SLURM_JOB_NUM_NODES",
    "SLURM_NNODES",
    "PBS_NUM_NODES",
    "GROUP_WORLD_SIZE",
    "PET_NNODES",
    "NNODES",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start on this host
    #[arg(short = 'n', long, value_name = "N", value_parser = launch::parse_ranks)]
    #[arg(visible_alias = "nproc-per-node", alias = "nproc_per_node")]
    ranks: usize,
    /// How long the other ranks may run after one fails. `none` lets them finish
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    grace: Duration,
    /// Write each rank's output as whole lines that start with `[RANK] `
    #[arg(long)]
    label: bool,
    /// Also add each rank's output to the file DIR/rank-RANK.log
    #[arg(long, alias = "log_dir", value_name = "DIR")]
    log_dir: Option<PathBuf>,
    /// Give each rank its own share of this host's cores
    #[arg(long)]
    bind: bool,
    /// Make the program's MPI calls, and JAX's collectives, run on allfold
    #[arg(long)]
    mpi: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    nodes: Nodes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Several hosts (run this command on each)")]
struct Nodes {
    /// How many hosts the job has [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_nodes)]
    nnodes: Option<usize>,
    /// Which of them this is, from 0
    #[arg(long, alias = "node_rank", value_name = "I", default_value = "0")]
    #[arg(value_parser = parse_node)]
    node_rank: usize,
    /// The name or address of host 0 [default with several hosts: $MASTER_ADDR]
    #[arg(long, alias = "master_addr", value_name = "HOST", value_parser = parse_master)]
    master_addr: Option<(String, Option<u16>)>,
    /// A free port on host 0 [default with several hosts: $MASTER_PORT, else 29500]
    #[arg(long, alias = "master_port", value_name = "PORT", value_parser = parse_port)]
    master_port: Option<u16>,
}

/// Takes torchrun's `MIN:MAX` too, if that is one number.
fn parse_nodes(text: &str) -> Result<usize, String> {
    let (least, most) = text.split_once(':').unwrap_or((text, text));
    let [least, most] = [least, most].map(|it| it.trim().parse::<usize>().ok());
    let nodes = least.filter(|nodes| least == most && (1..=MAX_NODES).contains(nodes));
    nodes.ok_or_else(|| format!("expected one number from 1 to {MAX_NODES}"))
}

fn parse_node(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "expected a number from 0")
}

fn parse_master(text: &str) -> Result<(String, Option<u16>), String> {
    parse_host_port(text).map_err(|expected| format!("expected {expected}"))
}

fn parse_port(text: &str) -> Result<u16, &'static str> {
    text.trim().parse().map_err(|_| "expected a port, up to 65535")
}

pub fn main(arguments: &Arguments) -> Result<Status> {
    let Arguments { ranks, grace, label, ref log_dir, bind, mpi, ref command, ref nodes } =
        *arguments;
    let layout = match nodes.layout() {
        Ok(layout) => layout,
        Err(problem) => {
            output::warn(problem);
            // As for any other mistake in the command line.
            return Ok(2);
        }
    };
    if let (None, Some(sign)) = (nodes.nnodes, sign_of_a_larger_job(ranks)) {
        output::warn(format!(
            "warning: {sign}, but without --nnodes these ranks form a separate job on this host. \
             Give --nnodes, --node-rank and --master-addr to join the hosts, or --nnodes 1 if \
             this is what you want"
        ));
    }
    let log_dir = log_dir.as_deref();
    let mpi = mpi.then(Library::find).transpose()?;
    Job { command, ranks, grace, reads_input: true, label, log_dir, bind, mpi, layout }.run()
}

impl Nodes {
    fn layout(&self) -> Result<Layout, String> {
        let (nodes, node) = (self.nnodes.unwrap_or(1), self.node_rank);
        if node >= nodes {
            return Err(format!("--node-rank is {node}, but must be below --nnodes, {nodes}"));
        }
        let (mut master, mut port) = (self.master_addr.clone(), self.master_port);
        if nodes > 1 && master.is_none() {
            let missing = "several hosts need --master-addr, the name or address of host 0";
            master = Some(parse_variable("MASTER_ADDR", parse_master)?.ok_or(missing)?);
        }
        let (host, after_host) = master.unwrap_or((Layout::default().host, None));
        port = port.or(after_host);
        if nodes > 1 && port.is_none() {
            port = Some(parse_variable("MASTER_PORT", parse_port)?.unwrap_or(MASTER_PORT));
        }
        if nodes > 1 && port == Some(0) {
            return Err("several hosts need a --master-port other than 0".to_owned());
        }
        Ok(Layout { nodes, node, host, port: port.unwrap_or(0) })
    }
}

/// What in the environment says that the job has more than these `ranks`.
fn sign_of_a_larger_job(ranks: usize) -> Option<String> {
    let number = |name| parse_variable(name, str::parse::<usize>).ok().flatten();
    // A bad setting must not hide the launcher.
    let is_setting =
        |name: &str| ["ALLFOLD_", "GLOO_", "MASTER_"].iter().any(|it| name.starts_with(it));
    let outer = Options::from_variables(|name| env::var_os(name).filter(|_| !is_setting(name)));
    let hosts = NODE_COUNTS.into_iter().find_map(|name| Some((name, number(name)?)));
    match (hosts, outer, number("WORLD_SIZE")) {
        (Some((name, count @ 2..)), ..) => Some(format!("{name} is {count}")),
        (_, Ok(Options { rank, size: size @ 2.., .. }), _) => {
            Some(format!("another launcher started this one as rank {rank} of {size}"))
        }
        (.., Some(size)) if size > ranks => Some(format!("WORLD_SIZE is {size}")),
        _ => None,
    }
}
