use super::super::from_launcher;
use super::super::store_location::StoreLocation;
use super::*;
use crate::Error;
use crate::options::tests::read;
use crate::store::{TcpStoreOptions, TcpStoreServer};

fn launch(device: usize, variables: &str) -> Result<AddressTable> {
    from_launcher(&Device(device), &read(&format!("{variables};ALLFOLD_TIMEOUT=60")).unwrap())
}

fn server() -> TcpStoreServer {
    TcpStoreServer::bind("127.0.0.1", 0, &TcpStoreOptions::default()).unwrap()
}

fn master(port: u16) -> String {
    format!("MASTER_ADDR=127.0.0.1;MASTER_PORT={port}")
}

#[test]
fn a_world_of_one_does_not_listen() {
    let table = launch(0, "ALLFOLD_INTERFACE=nosuch").unwrap();
    assert_eq!((table.rank, table.endpoints.len(), table.endpoints[0].addresses.len()), (0, 1, 0));
    assert_all_fail(vec![launch(0, "RANK=1;WORLD_SIZE=1")], "rank 1 is out of range");
}

#[test]
fn rank_zero_hosts_a_store_time_after_time() {
    let master = master(server().address().port());
    let mut tables = at_once(4, |rank| {
        let variables = format!("RANK={rank};WORLD_SIZE=4;{master};ALLFOLD_SECRET=key");
        (0..20).map(|_| launch(rank, &variables)).collect::<Vec<_>>()
    });
    for _ in 0..20 {
        assert_formed(tables.iter_mut().map(|all| all.pop().unwrap()).collect());
    }
}

#[test]
fn a_missing_or_doubled_host_is_named() {
    let first = master(server().address().port());
    let alone = launch(1, &format!("RANK=1;WORLD_SIZE=2;{first};ALLFOLD_TIMEOUT=0.2"));
    assert_all_fail(vec![alone], "timed out after 200ms: rank 0 has not entered it");
    let twins = at_once(2, |n| launch(n, &format!("RANK=0;WORLD_SIZE=2;{first}")));
    assert_all_fail(twins, "two processes claim rank 0");
}

#[test]
fn stores_that_are_already_there_serve() {
    let (server, directory) = (server(), tempfile::tempdir().unwrap());
    let port = server.address().port();
    for location in [
        format!("ALLFOLD_STORE=tcp://localhost:{port}"),
        format!("{};TORCHELASTIC_USE_AGENT_STORE=True;ALLFOLD_SECRET=key", master(port)),
        master(port),
        format!("ALLFOLD_STORE=file://{};LOCAL_WORLD_SIZE=3", directory.path().display()),
    ] {
        let location = format!("{location};ALLFOLD_INTERFACE=127.0.0.1");
        let tables =
            at_once(3, |rank| launch(rank, &format!("RANK={rank};WORLD_SIZE=3;{location}")));
        let topics: Vec<_> = tables[0].as_ref().unwrap().notes.iter().map(|it| it.0).collect();
        assert_eq!(topics, ["launcher", "store", "listen", "publish"]);
        assert_formed(tables);
    }
}

#[test]
fn each_launcher_has_a_store_location_or_names_what_is_missing() {
    let location = |variables: String| match StoreLocation::choose(&read(&variables).unwrap()) {
        Ok((StoreLocation::Embedded { host, port: 20_000..29_500 }, _)) => {
            format!("{host}:derived")
        }
        Ok((StoreLocation::Embedded { host, port }, _)) => format!("{host}:{port}"),
        Err(Error::MissingSetting { name, .. }) => name,
        other => panic!("{other:?}"),
    };
    let srun = "SLURM_STEP_ID=0;SLURM_PROCID=1;SLURM_NTASKS=2;SLURM_STEP_NODELIST=n[08-09]";
    let mpirun = "OMPI_COMM_WORLD_RANK=1;OMPI_COMM_WORLD_SIZE=2;PMIX_NAMESPACE=7";
    let paddle = "PADDLE_TRAINER_ID=1;PADDLE_TRAINERS_NUM=2";
    for (launcher, more, expected) in [
        (srun, "", "n08:derived"),
        (srun, "MASTER_PORT=99", "n08:99"),
        (srun, "SLURM_STEP_NUM_NODES=1", "127.0.0.1:derived"),
        (mpirun, "OMPI_COMM_WORLD_LOCAL_SIZE=2", "127.0.0.1:derived"),
        (mpirun, "OMPI_COMM_WORLD_LOCAL_SIZE=1", "MASTER_ADDR"),
        (mpirun, "MASTER_ADDR=a", "a:derived"),
        (paddle, "PADDLE_MASTER=a:6170", "a:derived"),
        (paddle, "PADDLE_TRAINER_ENDPOINTS=a:1,a:2", "127.0.0.1:derived"),
        ("RANK=1;WORLD_SIZE=2", "MASTER_ADDR=a", "MASTER_PORT"),
        ("RANK=1;WORLD_SIZE=2", "MASTER_ADDR=[::1]:99", "::1:99"),
    ] {
        assert_eq!(location(format!("{launcher};{more}")), expected, "{launcher};{more}");
    }
}

// Only Unix has permission bits.
#[cfg(unix)]
#[test]
fn open_mpis_directory_is_used_only_if_private() {
    use std::os::unix::fs::PermissionsExt;
    let directory = tempfile::tempdir().unwrap();
    let options = read(&format!(
        "OMPI_COMM_WORLD_RANK=0;OMPI_COMM_WORLD_SIZE=2;OMPI_COMM_WORLD_LOCAL_SIZE=2;\
         PMIX_NAMESPACE=7;PMIX_SERVER_TMPDIR={}",
        directory.path().display()
    ));
    for (mode, is_used) in [(0o700, true), (0o755, false)] {
        std::fs::set_permissions(&directory, PermissionsExt::from_mode(mode)).unwrap();
        let (location, _) = StoreLocation::choose(options.as_ref().unwrap()).unwrap();
        assert_eq!(matches!(location, StoreLocation::External(_)), is_used);
    }
}

// Only Unix passes sockets by number.
#[cfg(unix)]
#[test]
fn pmi_is_spoken_on_an_inherited_socket() {
    use std::io::{Read, Write};
    use std::os::{fd::AsRawFd, unix::net::UnixStream};

    use super::super::{deadline::Deadline, pmi};

    let converse = |answers: &str| {
        let (mut launcher, rank) = UnixStream::pair().unwrap();
        launcher.write_all(answers.as_bytes()).unwrap();
        launcher.shutdown(std::net::Shutdown::Write).unwrap();
        let socket = pmi::Channel::open(rank.as_raw_fd(), Deadline::after(Duration::MAX)).unwrap();
        let value = pmi::broadcast(socket, Some("a:1")).map_err(|error| error.to_string());
        drop(rank);
        let mut requests = String::new();
        launcher.read_to_string(&mut requests).unwrap();
        (value, requests)
    };
    let (value, requests) = converse(
        "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0\ncmd=my_kvsname kvsname=k\n\
         cmd=put_result rc=0 msg=success\ncmd=barrier_out\ncmd=get_result rc=0 value=b:2\n\
         cmd=finalize_ack\n",
    );
    assert_eq!(value.as_deref(), Ok("b:2"));
    assert_eq!(
        requests,
        "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_my_kvsname\n\
         cmd=put kvsname=k key=allfold-store value=a:1\ncmd=barrier_in\n\
         cmd=get kvsname=k key=allfold-store\ncmd=finalize\n"
    );
    assert!(converse("cmd=response_to_init rc=-1\n").0.unwrap_err().contains("rc=-1"));
    assert_eq!(converse("").0.unwrap_err(), "the launcher hung up");
}

#[test]
fn slurms_first_host_has_the_store_wherever_rank_0_is() {
    let hosts = |(rank, node, local): (u8, u8, u8), host| {
        let options = read(&format!(
            "SLURM_STEP_ID=0;SLURM_NTASKS=4;SLURM_STEP_NODELIST=n[1-2];SLURM_PROCID={rank};\
             SLURM_NODEID={node};SLURM_LOCALID={local}"
        ));
        super::super::store_location::is_host(&options.unwrap(), host)
    };
    let usual = [(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 1, 1)];
    let reversed = [(0, 1, 0), (1, 1, 1), (2, 0, 0), (3, 0, 1)];
    assert_eq!(usual.map(|task| hosts(task, "n1")), [true, false, false, false]);
    assert_eq!(reversed.map(|task| hosts(task, "n1")), [false, false, true, false]);
    // Any other MASTER_ADDR is rank 0's host.
    assert_eq!(reversed.map(|task| hosts(task, "n2")), [true, false, false, false]);
}
