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
    let directory = std::env::temp_dir().join("job");
    assert_eq!(directory.to_str().unwrap().parse(), Ok(StoreUrl::File(directory)));
}

#[test]
fn the_stall_warning_is_turned_off_as_people_would_try_to() {
    let read = |value| read(&format!("ALLFOLD_STALL_WARNING={value}")).unwrap().stall_warning;
    assert_eq!(["never", " Off", "0", "none"].map(read), [Duration::MAX; 4]);
    assert_eq!(["", "1", "2 min"].map(read), [60, 1, 120].map(Duration::from_secs));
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
fn rdma_needs_its_feature_and_refuses_tls() {
    match read("ALLFOLD_TRANSPORT= RDMA ") {
        Ok(options) => assert!(cfg!(feature = "rdma") && options.transport == Transport::Rdma),
        Err(error) => {
            assert!(!cfg!(feature = "rdma") && error.to_string().contains("the feature `rdma`"))
        }
    }
    let both = "ALLFOLD_TRANSPORT=rdma;ALLFOLD_TLS_CERT=a;ALLFOLD_TLS_KEY=b;ALLFOLD_TLS_CA=c";
    assert!(read(both).unwrap_err().to_string().contains("RDMA would carry the data in the clear"));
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
        ("ALLFOLD_RDMA_DEVICE", "mlx5_0:first"),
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
        ("ALLFOLD_STALL_WARNING", "0s"),
        ("ALLFOLD_STALL_WARNING", "on"),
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
        (batch, "SLURM_STEP_ID=0;SLURM_PTY_PORT=1", 0, 1, None),
        (srun, "SLURM_PTY_PORT=1", 5, 6, Some("slurm-9.1")),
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

#[test]
fn a_command_typed_in_slurms_shell_is_told_from_a_task() {
    // Slurm 22.05 gave these, and the task's process id.
    for (how, stat, task, is_typed) in [
        ("typed in srun --pty bash", "64 (a) b) R 60 60 58 34817 60", 58, true),
        ("srun, typed in that shell", "85 (cut) R 80 80 74 0 -1", 80, false),
        ("srun --pty ./script", "133 (cut) R 128 128 128 34817 128", 128, false),
    ] {
        assert_eq!(slurm::is_shell_job(stat, task), is_typed, "{how}");
    }
}

/// The warnings for `NAME=value` pairs separated by semicolons.
fn warnings(variables: &str) -> Vec<String> {
    let pairs = || variables.split(';').filter_map(|pair| pair.split_once('='));
    let lookup = |name: &str| pairs().find(|pair| pair.0 == name).map(|pair| pair.1.into());
    names::unknown_variables(pairs().map(|pair| pair.0.into()), lookup)
}

#[test]
fn an_unknown_variable_is_given_the_nearest_name() {
    for (name, nearest) in [
        ("ALLFOLD_SECRETS", "ALLFOLD_SECRET"),
        ("ALLFOLD_PRECISON", "ALLFOLD_PRECISION"),
        ("ALLFOLD_TIME_OUT", "ALLFOLD_TIMEOUT"),
        ("ALLFOLD_PEERTIMEOUT", "ALLFOLD_PEER_TIMEOUT"),
        ("ALLFOLD_PORT", "ALLFOLD_PORTS"),
        ("ALLFOLD_LOG_LEVEL", "ALLFOLD_LOG"),
        ("ALLFOLD_CERT", "ALLFOLD_TLS_CERT"),
        ("ALLFOLD_ALGO", "ALLFOLD_ALGORITHM"),
        ("ALLFOLD_STROE", "ALLFOLD_STORE"),
        ("ALLFOLD_MASTER_ADDR", "MASTER_ADDR"),
        ("allfold_secret", "ALLFOLD_SECRET"),
    ] {
        let warning = format!("{name} is not a setting, and is ignored. Did you mean {nearest}?");
        assert_eq!(warnings(&format!("{name}=hunter2")), [warning]);
    }
    let harmless = "ALLFOLD_SECRETS= ;ALLFOLD=x;ALLFOLD_TEST_PYTHON=x;ALLFOLD_REPLACE_GLOO=1;A=1";
    assert_eq!(warnings(harmless), [""; 0]);
}

#[test]
fn an_internal_variable_is_accepted_but_never_suggested() {
    for name in ["ALLFOLD_ERROR_FILE", "ALLFOLD_JAX_BIND_ADDRESS"] {
        assert_eq!(warnings(&format!("{name}=x")), [""; 0]);
        let warning = warnings(&format!("{name}S=x")).remove(0);
        assert!(!warning.ends_with(&format!("{name}?")), "{warning}");
    }
}

#[test]
fn every_variable_that_is_read_is_a_known_name() {
    let unknown = std::cell::RefCell::new(Vec::new());
    let ask = |name: &str| {
        unknown.borrow_mut().extend(warnings(&format!("{name}=x")));
        None::<&str>
    };
    Options::from_variables(ask).unwrap();
    assert_eq!(unknown.into_inner(), [""; 0], "add these to `Options::values`");
}

#[test]
fn changed_settings_are_listed_as_one_would_type_them() {
    assert_eq!(read("ALLFOLD_TIMEOUT=30min;ALLFOLD_TRANSPORT=Auto").unwrap().__changed(), []);
    let variables = "RANK=1;WORLD_SIZE=2;MASTER_ADDR=a;MASTER_PORT=9;ALLFOLD_STORE=tcp://b:1;\
        ALLFOLD_JOB_ID=j;ALLFOLD_TRANSPORT=tcp;ALLFOLD_RDMA_DEVICE=mlx5_0:1;\
        ALLFOLD_INTERFACE=eth0;ALLFOLD_ADVERTISE=c:2;\
        ALLFOLD_PORTS=3-4;ALLFOLD_TIMEOUT=none;ALLFOLD_PEER_TIMEOUT=1.5s;ALLFOLD_SECRET=key;\
        ALLFOLD_HOST_ID=h;ALLFOLD_PRECISION=bf16-wire;ALLFOLD_ALGORITHM=ring;ALLFOLD_STREAMS=2;\
        ALLFOLD_RECONNECT=off;ALLFOLD_ZERO_COPY=on;ALLFOLD_LOG=warn;\
        ALLFOLD_STALL_WARNING=5s;ALLFOLD_TRACE=t;ALLFOLD_NCCL_PATH=n";
    let changed = read(variables).unwrap().__changed();
    let pairs: Vec<_> = changed.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(pairs.join(";"), variables.replace("=key", "=***"));
}
