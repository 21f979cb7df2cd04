use crate::support::{allfold, command, count, example, finish, words};

/// What an example prints on three ranks, sorted.
fn printed(name: &str) -> Vec<String> {
    finish(allfold("run -n 3 --").args(words(example(name)))).sorted()
}

#[test]
fn hello() {
    assert_eq!(printed("hello"), ["0 of 3: 3", "1 of 3: 3", "2 of 3: 3"]);
    assert_eq!(finish(&mut command(example("hello"))).ok(), ["0 of 1: 0"]);
}

#[test]
fn runtime_dtypes() {
    let lines = printed("runtime_dtypes");
    let expected = [
        "ReduceOp.SUM of f32: [3.0, 6.0]",
        "and of bool: [0.0, 1.0]",
        "mean of bf16: [1.0, 2.0]",
        "product of i64: [0.0, 8.0]",
    ];
    assert_eq!(lines[..4], expected);
    assert!(lines[4].starts_with("xor of f16: all_reduce #4 was refused"), "{lines:#?}");
}

#[test]
fn messages() {
    let lines = printed("messages");
    assert_eq!(lines[..2], ["rank 1 answered 55", "rank 2 answered 210"]);
    assert!(lines[2].starts_with("too early: ") && lines[2].contains("timed out"), "{lines:#?}");
}

#[test]
fn straggler() {
    let directory = tempfile::tempdir().unwrap();
    let mut job = allfold("run -n 3 --");
    finish(job.args(words(example("straggler"))).env("ALLFOLD_TRACE", directory.path())).ok();
    let lines = finish(allfold("trace").arg(directory.path())).ok();
    assert!(lines[0].contains("3 ranks on 1 host made 90 calls"), "{lines:#?}");
}

#[test]
fn data_parallel() {
    let lines = printed("data_parallel");
    assert_eq!((count(&lines, "loss 0.000"), count(&lines, "weights match")), (3, 3), "{lines:#?}");
}

#[test]
fn data_parallel_ends_at_the_same_loss_with_fewer_bits_on_the_wire() {
    let loss = |precision| {
        let mut job = allfold("run -n 4 --");
        job.args(words(example("data_parallel")));
        job.envs([("ALLFOLD_TRANSPORT", "tcp"), ("ALLFOLD_PRECISION", precision)]);
        finish(&mut job).ok()[0].split([' ', ',']).nth(3).unwrap().parse::<f64>().unwrap()
    };
    let exact = loss("fast");
    for narrowed in [loss("bf16-wire"), loss("int8-wire")] {
        assert!(
            narrowed != exact && (narrowed / exact - 1.0).abs() < 0.01,
            "{narrowed} for {exact}"
        );
    }
}

#[test]
fn overlap() {
    assert_eq!(count(&printed("overlap"), "gradients [6.0, 12.0, 18.0, 24.0], loss 1"), 3);
}

#[test]
fn parameter_server() {
    for transport in ["auto", "tcp"] {
        let mut job = allfold("run -n 3 --");
        job.args(words(example("parameter_server"))).env("ALLFOLD_TRANSPORT", transport);
        let expected = "after 20 steps the weights are 1.500, the mean of the workers' ranks";
        assert_eq!(finish(&mut job).ok(), [expected]);
    }
}

#[test]
fn elastic_with_no_failure() {
    let lines = finish(allfold("run -n 3 --").args(words(example("elastic"))).arg("20")).ok();
    assert_eq!(count(&lines, "of 3 ends with Model { step: 20,"), 3, "{lines:#?}");
}

mod elastic {
    use super::*;
    use crate::support::{Process, start_store};
    use crate::sys::{KILLED, kill};

    fn survives_the_loss_of(victim: usize) {
        let (_store, url) = start_store("");
        let settings = [("ALLFOLD_STORE", &*url), ("ALLFOLD_JOB_ID", "elastic")];
        let mut launcher = allfold("run -n 4 --grace none --");
        let mut job = Process::start(launcher.args(words(example("elastic"))).envs(settings));
        let started = job.line_with(&format!("rank {victim} of 4 starts at step 0"));
        job.line_with("on 4 ranks");
        kill(started.rsplit(' ').next().unwrap().parse().unwrap());
        job.line_with("on 3 ranks");
        let newcomer = finish(command(example("elastic")).arg("--join").envs(settings)).ok();

        let ended = job.end();
        ended.assert_fails(KILLED, &format!("rank {victim} (pid "));
        assert_eq!(count(&ended.lines, &format!("failed: rank {victim} (")), 3, "{ended:#?}");
        let model = newcomer.last().unwrap().strip_prefix("rank 3 of 4 ends with ").unwrap();
        assert_eq!(count(&ended.lines, &format!("of 4 ends with {model}")), 3, "{ended:#?}");
    }

    #[test]
    fn survives_the_loss_of_rank_0() {
        survives_the_loss_of(0);
    }

    #[test]
    fn survives_the_loss_of_another_rank() {
        survives_the_loss_of(2);
    }
}
