//! One-sided operations between processes.

use crate::job::{Job, LINKS, Venue};

#[test]
fn a_window_serves_an_idle_rank_and_names_a_dead_one() {
    for link in LINKS {
        let mut job = Job::start(4, &Venue::stand_alone(), link);
        job.ask("connect");
        job.ask("window 1000000");
        job.ranks[0].ask("put_and_get 3 1000000");
        job.ranks[3].ask("wait_signal 0");
        // Wine may keep the sockets of a process that is killed in mid-handshake, so those end first.
        for rank in [0, 1] {
            job.ranks[rank].tell("send 3 1");
            job.ranks[3].ask(&format!("recv {rank} 1"));
            job.ranks[rank].next_answer().unwrap();
        }

        let mut victim = job.ranks.remove(3);
        job.ranks[0].tell("put_forever 3");
        job.ranks[1].tell("wait_signal 3");
        victim.kill();
        job.ranks[0].hear_error("put failed: rank 3 (");
        job.ranks[1].hear_error("wait_signal failed: rank 3 (");
        job.ranks[2].tell("put_forever 3");
        job.ranks[2].hear_error("put failed: rank 3 (");

        // The group has not ended.
        job.ranks[1].ask("put_and_get 2 1000");
        job.finish();
    }
}
