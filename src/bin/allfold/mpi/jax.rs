//! Lets `jax.distributed.initialize()` do without arguments.
//!
//! JAX has a variable for its coordinator's address, but none for a process's id. It takes that only
//! from launchers that it knows, of which it tries Open MPI's first. So we set Open MPI's variables.

use std::ffi::OsString;

use allfold::__text::{is_loopback_name, parse_host_port};
use allfold::Options;

use crate::environment::variable;
use crate::{Result, sys};

/// JAX takes this as the sign of Open MPI. It parses the value only if it has no address. Our value
/// tells the library that Open MPI's variables are not the launcher's own.
const SIGN: &str = "OMPI_MCA_orte_hnp_uri";
const ADDRESS: &str = "JAX_COORDINATOR_ADDRESS";
const BIND_ADDRESS: &str = "JAX_COORDINATOR_BIND_ADDRESS";

/// One process of a JAX job.
pub struct JaxProcess {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
    /// Where rank 0 should serve JAX's coordinator, unless the user has said.
    pub host: String,
    pub port: u16,
}

impl JaxProcess {
    /// What another launcher has started, if JAX needs our help and its variables say enough.
    pub fn from_env() -> Result<Option<Self>> {
        let Options { rank, size, master_addr, master_port, mut job_id, .. } = Options::from_env()?;
        let number = |name| variable(name)?.to_str()?.parse::<usize>().ok();
        let (local_rank, local_size) = match (number("RANK"), number("OMPI_COMM_WORLD_RANK")) {
            _ if size == 1 => {
                job_id = Some(std::process::id().to_string());
                (Some(0), Some(1))
            }
            (Some(_), _) => (number("LOCAL_RANK"), number("LOCAL_WORLD_SIZE")),
            (None, Some(_)) if variable(SIGN).is_none() => {
                (number("OMPI_COMM_WORLD_LOCAL_RANK"), number("OMPI_COMM_WORLD_LOCAL_SIZE"))
            }
            (None, None) if number("PMI_RANK").is_some() && number("MPI_LOCALNRANKS").is_some() => {
                let local_size = number("MPI_LOCALNRANKS");
                // MPICH's launcher gives a job no name, but has one process on each host.
                let launcher = number("PMI_FD").filter(|_| local_size == Some(size));
                job_id = job_id.or(launcher.and_then(sys::peer_pid).map(|pid| pid.to_string()));
                (number("MPI_LOCALRANKID"), local_size)
            }
            // JAX knows Slurm and Open MPI 4 by itself.
            _ => return Ok(None),
        };
        let master = master_addr.and_then(|text| parse_host_port(&text).ok());
        let loopback = (local_size == Some(size)).then(|| ("127.0.0.1".to_owned(), None));
        let Some((host, after_host)) = master.or(loopback) else { return Ok(None) };
        let port = derived_port(job_id.as_deref(), master_port.or(after_host));
        Ok(Some(Self { rank, size, local_rank: local_rank.unwrap_or(0), host, port }))
    }

    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let address = variable(ADDRESS).unwrap_or_else(|| self.address().into());
        let mut variables = vec![
            (SIGN, "allfold".into()),
            (ADDRESS, address.clone()),
            ("OMPI_COMM_WORLD_RANK", self.rank.to_string().into()),
            ("OMPI_COMM_WORLD_SIZE", self.size.to_string().into()),
            ("OMPI_COMM_WORLD_LOCAL_RANK", self.local_rank.to_string().into()),
        ];
        // Or else the coordinator would listen on every interface. By the copy, the wheel knows that
        // the value is not the user's, and replaces it if the program passes its own address.
        let host = parse_host_port(&address.to_string_lossy()).map(|(host, _)| host);
        if variable(BIND_ADDRESS).is_none() && host.is_ok_and(|host| is_loopback_name(&host)) {
            variables.push((BIND_ADDRESS, address.clone()));
            variables.push(("ALLFOLD_JAX_BIND_ADDRESS", address));
        }
        // Or else mpi4py would warn that Open MPI's launcher has started a program built for MPICH.
        if self.size == 1 {
            variables.push(("PMI_SIZE", "1".into()));
        }
        variables
    }

    fn address(&self) -> String {
        let port = variable("JAX_COORDINATOR_PORT").unwrap_or(self.port.to_string().into());
        match &self.host {
            host if host.contains(':') => format!("[{host}]:{}", port.display()),
            host => format!("{host}:{}", port.display()),
        }
    }
}

/// One of the last 4,096, as JAX would choose. Linux hands out none of them by itself.
fn derived_port(job: Option<&str>, master_port: Option<u16>) -> u16 {
    let mix = |hash: u16, byte| hash.wrapping_mul(31).wrapping_add(u16::from(byte));
    let port = job.unwrap_or_default().bytes().fold(master_port.unwrap_or(0), mix) | 0xF000;
    if master_port == Some(port) { port ^ 0x800 } else { port }
}
