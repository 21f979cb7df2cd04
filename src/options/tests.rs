use std::time::Duration;

use super::hostlist::first_host;
use super::text::{parse_duration, parse_host_port, parse_size};
use super::*;
use crate::{Error, Result};

/// Reads `NAME=value` pairs separated by semicolons.
pub(crate) fn read(variables: &str) -> Result<Options> {
    Options::from_variables(|name| {
        let mut pairs = variables.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.to_owned())
    })
}

#[test]
fn sizes_are_read_as_typed() {
    for (text, size) in
        [("8", 8), (" 64k ", 65_536), ("64KiB", 65_536), ("1.5 mb", 1_572_864), ("0B", 0)]
    {
        assert_eq!(parse_size(text), Ok(size), "{text}");
    }
    for text in ["", "k", "-1", "1.5", "1.2.3", "64x", "1e3", "99999999999T"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn durations_are_read_as_typed() {
    for (text, millis) in [
        ("30", 30_000),
        ("30S", 30_000),
        ("5 min", 300_000),
        (".25", 250),
        ("1.5h", 5_400_000),
        ("7ms", 7),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    assert_eq!(parse_duration(" None "), Ok(Duration::MAX));
    for text in ["", "s", "-1", "nan", "5 fortnights", "99999999999999999999999"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn hosts_are_read_with_or_without_brackets() {
    for (text, host, port) in [
        ("node7", "node7", None),
        (" node7:80 ", "node7", Some(80)),
        ("::1", "::1", None),
        ("[::1]", "::1", None),
        ("[fd00::5]:80", "fd00::5", Some(80)),
    ] {
        assert_eq!(parse_host_port(text), Ok((host.to_owned(), port)));
    }
    for text in ["", ":80", "a:b", "a:99999", "[::1", "a b", "a:1:2"] {
        assert!(parse_host_port(text).is_err(), "{text}");
    }
}

#[test]
fn the_first_host_of_a_slurm_list_is_found() {
    for (list, host) in
        [("a", "a"), ("a-1,b", "a-1"), ("n[007-012,3]", "n007"), ("r[2,1]n[09-10]x,z", "r2n09x")]
    {
        assert_eq!(first_host(list).as_deref(), Ok(host));
    }
    for list in ["", ",a", "n[", "n[]", "n]", "n[a-b]"] {
        assert!(first_host(list).is_err(), "{list}");
    }
}

#[test]
fn variables_become_fields() {
    let options = read(
        "RANK= 2 ;WORLD_SIZE=4;ALLFOLD_STORE=TCP://[::1]:99/;ALLFOLD_TRANSPORT= Tcp;ALLFOLD_LOG=DEBUG;\
         ALLFOLD_INTERFACE= ;GLOO_SOCKET_IFNAME=eth0;ALLFOLD_PORTS=5000 - 5010;ALLFOLD_TIMEOUT=inf;\
         ALLFOLD_PEER_TIMEOUT=;ALLFOLD_SECRET= key ;ALLFOLD_STREAMS=4;ALLFOLD_ZERO_COPY= Off;ALLFOLD_RECONNECT=0;ALLFOLD_ALGORITHM=Auto;\
         ALLFOLD_PRECISION= BF16_wire",
    )
    .unwrap();
    assert_eq!((options.rank, options.size, options.streams), (2, 4, 4));
    assert_eq!((options.zero_copy, options.reconnect), (crate::ZeroCopy::Off, false));
    assert_eq!(options.store, Some(StoreUrl::Tcp { host: "::1".into(), port: 99 }));
    assert_eq!((options.transport, options.log), (Transport::Tcp, Some(LogLevel::Debug)));
    assert_eq!((options.interface.as_deref(), options.ports), (Some("eth0"), Some(5000..=5010)));
    assert_eq!((options.timeout, options.peer_timeout), (Duration::MAX, Duration::from_secs(30)));
    assert_eq!((options.secret, options.algorithm), (Some(Secret::new("key")), None));
    assert_eq!(options.precision, crate::Precision::Bf16Wire);
    assert_eq!("file:///C:/job".parse(), Ok(StoreUrl::File("C:/job".into())));
}

#[test]
fn an_algorithms_name_may_have_any_case_in_code_too() {
    let forced = |name: &str| {
        let options = Options { algorithm: Some(name.into()), ..Options::default() };
        options.forced_algorithm().unwrap().map(|algorithm| algorithm.name())
    };
    assert_eq!([" Ring ", "AUTO"].map(forced), [Some("ring"), None]);
}

#[test]
fn a_bad_value_is_named_with_its_variable() {
    for (name, value) in [
        ("RANK", "-1"),
        ("MASTER_PORT", "0"),
        ("MASTER_ADDR", "a b"),
        ("ALLFOLD_STORE", "tcp://host"),
        ("ALLFOLD_STORE", "etcd://host:1"),
        ("ALLFOLD_TRANSPORT", "udp"),
        ("ALLFOLD_INTERFACE", "10.0.0.0/40"),
        ("ALLFOLD_ADVERTISE", "host:0"),
        ("ALLFOLD_PORTS", "9-8"),
        ("ALLFOLD_TIMEOUT", "0"),
        ("ALLFOLD_TIMEOUT", "soon"),
        ("ALLFOLD_ALGORITHM", "fastest"),
        ("ALLFOLD_PRECISION", "high"),
        ("ALLFOLD_STREAMS", "0"),
        ("ALLFOLD_ZERO_COPY", "maybe"),
        ("ALLFOLD_RECONNECT", "auto"),
        ("ALLFOLD_LOG", "loud"),
    ] {
        let error = read(&format!("{name}={value}")).unwrap_err();
        assert!(
            error.to_string().starts_with(&format!("{name}={value:?} is not valid")),
            "{error}"
        );
    }
    assert!(Options { size: 0, ..Options::default() }.validate().is_err());
}

#[test]
fn a_variable_that_another_needs_is_named() {
    for (variables, needed) in [
        ("RANK=1", "WORLD_SIZE"),
        ("WORLD_SIZE=2", "RANK"),
        ("ALLFOLD_TLS_CERT=a;ALLFOLD_TLS_CA=b", "ALLFOLD_TLS_KEY"),
    ] {
        assert!(
            matches!(read(variables), Err(Error::MissingSetting { name, .. }) if name == needed)
        );
    }
}

#[test]
fn secrets_are_never_shown() {
    let mut options = read("ALLFOLD_SECRET=hunter2").unwrap();
    options.store = Some("redis://user:hunter2@host:1".parse().unwrap());
    let error = "rediz://:hunter2@host".parse::<StoreUrl>().unwrap_err();
    let shown = format!("{options:?} {error}");
    assert!(shown.contains("host:1") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn the_innermost_launcher_counts() {
    let batch = "SLURM_JOB_ID=9;SLURM_PROCID=0;SLURM_NTASKS=8";
    let srun =
        "SLURM_JOB_ID=9;SLURM_STEP_ID=1;SLURM_PROCID=5;SLURM_NTASKS=8;SLURM_STEP_NUM_TASKS=6";
    for (outer, inner, rank, size, job) in [
        ("", "", 0, 1, None),
        (batch, "", 0, 1, None),
        (batch, "SLURM_STEP_ID=4294967290", 0, 1, None),
        (srun, "", 5, 6, Some("slurm-9.1")),
        (srun, "WORLD_SIZE=6", 5, 6, Some("slurm-9.1")),
        (srun, "PMI_RANK=5;PMI_SIZE=6;PMI_FD=9", 5, 6, Some("slurm-9.1")),
        (srun, "RANK=1;WORLD_SIZE=48;TORCHELASTIC_RUN_ID=x", 1, 48, Some("x")),
        (srun, "OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=3;PMIX_NAMESPACE=n", 2, 3, Some("n")),
        (srun, "PMI_RANK=2;PMI_SIZE=3;MPI_LOCALNRANKS=3", 2, 3, None),
        (srun, "PADDLE_TRAINER_ID=1;PADDLE_TRAINERS_NUM=2;ALLFOLD_JOB_ID=j", 1, 2, Some("j")),
    ] {
        let options = read(&format!("{outer};{inner}")).unwrap();
        assert_eq!((options.rank, options.size, options.job_id.as_deref()), (rank, size, job));
    }
}
