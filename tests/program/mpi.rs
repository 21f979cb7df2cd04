//! What `run --mpi` and `mpi` tell a program. `.ci/applications` runs programs on the real library.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use allfold::Options;
use tempfile::TempDir;

use crate::support::{ALLFOLD, Process, allfold, command, finish};
use crate::sys::HAS_MPI;

const FILE: &str = "liballfold_mpi.so";
type Variables = HashMap<String, String>;

/// A prefix with an empty file for a library. The loader warns of it, and goes on.
struct Prefix {
    path: PathBuf,
    library: PathBuf,
    _directory: TempDir,
}

impl Prefix {
    fn new(name: &str) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path = directory.path().canonicalize().unwrap().join(name);
        let library = path.join("lib/allfold").join(FILE);
        fs::create_dir_all(library.parent().unwrap()).unwrap();
        fs::write(&library, "").unwrap();
        Self { path, library, _directory: directory }
    }

    /// `allfold LINE`, with the space-separated `NAME=VALUE`s in `settings`.
    fn allfold(&self, settings: &str, line: &str) -> Command {
        let mut command = allfold(line);
        command.env("ALLFOLD_MPI_PATH", &self.path).env_remove("LD_PRELOAD");
        command.envs(settings.split_whitespace().filter_map(|it| it.split_once('=')));
        command
    }
}

/// What `env` printed, on the lines that have `label`.
fn variables(lines: &[String], label: &str) -> Variables {
    let pairs = lines.iter().filter_map(|line| line.strip_prefix(label)?.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn variables_of(command: &mut Command) -> Variables {
    variables(&finish(command).ok(), "")
}

/// The rank, size and local rank that JAX would find.
fn jax_process(variables: &Variables) -> Option<[&str; 3]> {
    let value = |name| variables[&format!("OMPI_COMM_WORLD_{name}")].as_str();
    variables.get("OMPI_MCA_orte_hnp_uri").map(|_| ["RANK", "SIZE", "LOCAL_RANK"].map(value))
}

/// Where there is no MPI library, it checks that both commands say so.
fn has_mpi() -> bool {
    if !HAS_MPI {
        for line in ["run --mpi -n 1 env", "mpi env"] {
            finish(&mut allfold(line)).assert_fails(1, "only on Linux");
        }
    }
    HAS_MPI
}

#[test]
fn every_rank_gets_the_library_and_its_place_in_a_jax_job() {
    if !has_mpi() {
        return;
    }
    let prefix = Prefix::new("prefix");
    let ended = finish(&mut prefix.allfold("", "run --mpi --label -n 2 env"));
    assert!(!ended.errors.contains("is not a setting"), "{ended:#?}");
    let lines = ended.ok();
    let ranks = ["0", "1"].map(|rank| (rank, variables(&lines, &format!("[{rank}] "))));
    for (rank, set) in &ranks {
        assert_eq!(Path::new(&set["LD_PRELOAD"]), prefix.library);
        assert_eq!(set["MPITRAMPOLINE_LIB"], set["LD_PRELOAD"]);
        assert_eq!(set["JAX_CPU_COLLECTIVES_IMPLEMENTATION"], "mpi");
        assert_eq!(jax_process(set), Some([*rank, "2", rank]));
        assert_eq!(set["JAX_COORDINATOR_ADDRESS"], ranks[0].1["JAX_COORDINATOR_ADDRESS"]);
        let port = set["JAX_COORDINATOR_ADDRESS"].strip_prefix("127.0.0.1:").unwrap();
        assert_ne!(port, set["MASTER_PORT"]);
    }
    let plain = variables_of(&mut prefix.allfold("", "run -n 1 env"));
    assert_eq!((plain.get("LD_PRELOAD"), jax_process(&plain)), (None, None));
}

#[test]
fn the_users_own_values_are_kept() {
    if !has_mpi() {
        return;
    }
    let settings = "LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=/opt/lib \
        JAX_CPU_COLLECTIVES_IMPLEMENTATION=gloo JAX_COORDINATOR_ADDRESS=node0:7";
    let (plain, spaced) = (Prefix::new("prefix"), Prefix::new("a prefix"));
    for line in ["run --mpi -n 1 env", "mpi env"] {
        let set = variables_of(&mut plain.allfold(settings, line));
        assert_eq!(set["LD_PRELOAD"], format!("libm.so.6:{}", plain.library.display()));
        assert_eq!(set["LD_LIBRARY_PATH"], "/opt/lib");
        assert_eq!(set["JAX_CPU_COLLECTIVES_IMPLEMENTATION"], "gloo");
        assert_eq!(set["JAX_COORDINATOR_ADDRESS"], "node0:7");

        let set = variables_of(&mut spaced.allfold(settings, line));
        assert_eq!(set["LD_PRELOAD"], format!("libm.so.6:{FILE}"));
        assert_eq!(
            set["LD_LIBRARY_PATH"],
            format!("/opt/lib:{}/lib/allfold", spaced.path.display())
        );

        let set = variables_of(&mut plain.allfold("JAX_COORDINATOR_PORT=7", line));
        assert_eq!(set["JAX_COORDINATOR_ADDRESS"], "127.0.0.1:7");
    }
}

#[test]
fn a_coordinator_on_loopback_listens_only_there() {
    if !has_mpi() {
        return;
    }
    let prefix = Prefix::new("prefix");
    for line in ["run --mpi -n 1 env", "mpi env"] {
        for (settings, expected) in [
            ("JAX_COORDINATOR_PORT=7", Some("127.0.0.1:7")),
            ("JAX_COORDINATOR_ADDRESS=localhost:7", Some("localhost:7")),
            ("JAX_COORDINATOR_ADDRESS=[::1]:7", Some("[::1]:7")),
            ("JAX_COORDINATOR_ADDRESS=node0:7", None),
            ("JAX_COORDINATOR_BIND_ADDRESS=[::]:7", Some("[::]:7")),
        ] {
            let set = variables_of(&mut prefix.allfold(settings, line));
            let found = set.get("JAX_COORDINATOR_BIND_ADDRESS");
            assert_eq!(found.map(String::as_str), expected, "{settings} allfold {line}");
            let ours = found.filter(|_| !settings.contains("BIND"));
            assert_eq!(set.get("ALLFOLD_JAX_BIND_ADDRESS"), ours);
        }
    }
}

#[test]
fn jax_is_told_what_another_launcher_has_said() {
    if !has_mpi() {
        return;
    }
    let prefix = Prefix::new("prefix");
    let under = |settings: &str| variables_of(&mut prefix.allfold(settings, "mpi env"));
    assert_eq!(jax_process(&under("")), Some(["0", "1", "0"]));

    let torchrun = "WORLD_SIZE=4 MASTER_ADDR=fd00::7 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=job";
    let [first, last] =
        ["RANK=0 LOCAL_RANK=0", "RANK=3 LOCAL_RANK=1"].map(|it| under(&format!("{it} {torchrun}")));
    assert_eq!(jax_process(&last), Some(["3", "4", "1"]));
    assert!(last["JAX_COORDINATOR_ADDRESS"].starts_with("[fd00::7]:6"), "{last:?}");
    assert_eq!(first["JAX_COORDINATOR_ADDRESS"], last["JAX_COORDINATOR_ADDRESS"]);

    let open_mpi = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1 \
        OMPI_COMM_WORLD_LOCAL_SIZE=2";
    assert_eq!(jax_process(&under(open_mpi)), Some(["1", "2", "1"]));
    let known = under(&format!("{open_mpi} OMPI_MCA_orte_hnp_uri=own"));
    assert_eq!(known["OMPI_MCA_orte_hnp_uri"], "own");
    assert!(!known.contains_key("JAX_COORDINATOR_ADDRESS"));

    let mpich = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1";
    assert_eq!(jax_process(&under(mpich)), None);
    let set = under(&format!("{mpich} MASTER_ADDR=node0 MASTER_PORT=62000"));
    assert_eq!(jax_process(&set), Some(["1", "2", "0"]));
    assert_ne!(set["JAX_COORDINATOR_ADDRESS"].strip_prefix("node0:").unwrap(), "62000");
    let explanation = format!("{:?}", Options::from_variables(|name| set.get(name)).unwrap());
    assert!(explanation.contains("since PMI_RANK is set"), "{explanation}");

    let slurm = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_STEP_ID=0 MASTER_ADDR=node0";
    assert_eq!(jax_process(&under(slurm)), None);
}

#[test]
fn the_program_takes_the_commands_place() {
    if !has_mpi() {
        return;
    }
    let prefix = Prefix::new("prefix");
    let mut shell = Process::start(prefix.allfold("", "mpi sh -c").arg("echo $$; exit 7"));
    let ended = shell.end();
    assert_eq!((ended.status, ended.lines), (Some(7), vec![shell.child.id().to_string()]));
    finish(&mut prefix.allfold("", "mpi no-such-program")).assert_fails(127, "no-such-program");
}

#[test]
fn the_library_is_found_by_any_of_its_names_or_else_the_error_says_how() {
    if !has_mpi() {
        return;
    }
    let prefix = Prefix::new("prefix");
    let named = |name: &str| {
        let mut command = allfold("mpi env");
        command.current_dir(&prefix.path).env("ALLFOLD_MPI_PATH", name);
        command
    };
    for name in [".", " lib/allfold/ ", &format!("lib/allfold/{FILE}")] {
        assert_eq!(Path::new(&variables_of(&mut named(name))["MPITRAMPOLINE_LIB"]), prefix.library);
    }
    for name in ["lib", "missing", ALLFOLD] {
        finish(&mut named(name))
            .assert_fails(1, &format!("ALLFOLD_MPI_PATH={name:?} is not valid"));
    }
    finish(&mut Prefix::new("a:b").allfold("", "mpi env")).assert_fails(1, "its path has :");

    let installed = prefix.path.join("bin/allfold");
    fs::create_dir(installed.parent().unwrap()).unwrap();
    fs::hard_link(ALLFOLD, &installed).unwrap();
    let run = |line: &str| finish(command(&installed).args(line.split(' ')));
    let set = variables(&run("mpi env").ok(), "");
    assert_eq!(Path::new(&set["MPITRAMPOLINE_LIB"]), prefix.library);
    fs::remove_file(&prefix.library).unwrap();
    for line in ["run --mpi -n 1 env", "mpi env"] {
        run(line).assert_fails(1, "could not find allfold's MPI library");
    }
}
