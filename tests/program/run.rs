use crate::support::{ALLFOLD, allfold, example, finish, words};

#[test]
fn a_failure_is_passed_on_with_its_rank() {
    let ended = finish(allfold("run -n 1").args(words(ALLFOLD)).arg("--no-such-flag"));
    ended.assert_fails(2, "rank 0 (pid ");
    ended.assert_fails(2, "exited with status 2");
}

#[test]
fn bad_input_is_named() {
    finish(&mut allfold("run -n 2 -- ./no-such-program")).assert_fails(127, "no-such-program");
    finish(&mut allfold("run -n 2")).assert_fails(2, "PROGRAM");
    finish(&mut allfold("run -- true")).assert_fails(2, "--ranks");
    finish(&mut allfold("run -n many -- true")).assert_fails(2, "from 1 to");
    finish(&mut allfold("run -n 2 --grace soon -- true")).assert_fails(2, "such as 30s");
}

#[test]
fn ranks_meet_with_a_secret_and_whatever_an_outer_launcher_left() {
    for (name, value) in [("ALLFOLD_SECRET", "open sesame"), ("RANK", "7"), ("MASTER_PORT", "0")] {
        let ended = finish(allfold("run -n 2 --").args(words(example("hello"))).env(name, value));
        assert_eq!(ended.sorted(), ["0 of 2: 1", "1 of 2: 1"]);
    }
}

#[test]
#[ignore = "needs PyTorch, in the Python that ALLFOLD_TEST_PYTHON names"]
fn pytorch_programs_work() {
    let python = std::env::var_os("ALLFOLD_TEST_PYTHON").expect("ALLFOLD_TEST_PYTHON is not set");
    let script = "import torch, torch.distributed as d; d.init_process_group('gloo'); \
                  t = torch.ones(1); d.all_reduce(t); d.destroy_process_group(); assert t.item() == 2";
    for secret in ["", "open sesame"] {
        let mut command = allfold("run -n 2 --");
        command.arg(&python).args(["-c", script]);
        finish(command.env("ALLFOLD_SECRET", secret).env("GLOO_SOCKET_IFNAME", "lo")).ok();
    }
}
