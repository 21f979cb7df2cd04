//! A device's unfinished writes end with its queue pair, so whatever may close it must wait for them.

use std::net::Ipv4Addr;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use allfold_transport::engine::{Engine, Failure, GroupKey};
use allfold_transport::progress::Scheduler;
use allfold_transport::{Device, EndpointInfo, Loss};
use mio::{Events, Interest, Poll, Token};

use super::model::Network;
use super::{host, linked};
use crate::rig::{PATIENCE, eventually};

struct Idle;

impl Scheduler for Idle {
    type Callback = ();
    type Returned = ();

    fn handle_events(&mut self, engine: &mut Engine) {
        while engine.poll_event().is_some() {}
    }

    fn handle_time(&mut self, _: &mut Engine, _: Instant) -> Option<Instant> {
        None
    }

    fn has_news(&self) -> bool {
        false
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn has_callbacks(&self) -> bool {
        false
    }

    fn poll_callback(&mut self) -> Option<()> {
        None
    }

    fn run_callback((): ()) {}

    fn handle_returned(&mut self, _: &mut Engine, (): ()) {}
}

/// Two ranks with a link, and their keys of one group. Writes are delayed from now on.
fn ranks(network: &Network) -> [(Device<Idle>, GroupKey); 2] {
    let devices = [(); 2].map(|()| {
        let config = host(network.adapter());
        let (id, host_id) = (config.id, config.host_id.clone());
        let device = Device::start(config, Idle).unwrap();
        let addresses = device.listen(&[Ipv4Addr::LOCALHOST.into()], None).unwrap();
        (device, Arc::new(EndpointInfo::new(id, host_id, addresses)))
    });
    let infos = devices.each_ref().map(|(_, info)| info.clone());
    let join =
        |id| [0, 1].map(|rank| devices[rank].0.lock().unwrap().engine.join(id, rank, &infos));
    // The notice of one group's failure makes the link.
    let (first, second) = (join(1), join(2));
    devices[0].0.lock().unwrap().engine.fail(first[0], abort());
    eventually(|| devices[1].0.lock().unwrap().engine.failure(first[1]).map(drop));
    for (rank, (device, _)) in devices.iter().enumerate() {
        device.lock().unwrap().engine.release(first[rank]);
    }
    network.state().delayed = Some(Vec::new());
    let [(zero, _), (one, _)] = devices;
    [(zero, second[0]), (one, second[1])]
}

fn abort() -> Failure {
    Failure::Aborted { rank: 0, reason: "on purpose".to_owned() }
}

#[test]
fn closing_outwaits_an_outage_that_holds_up_a_notice_or_a_goodbye() {
    for failure in [None, Some(abort())] {
        let network = Network::new();
        let [(leaver, own), (stayer, other)] = ranks(&network);
        failure.clone().inspect(|it| leaver.lock().unwrap().engine.fail(own, it.clone()));
        leaver.lock().unwrap().engine.release(own);
        let (closed, outcome) = mpsc::channel();
        thread::spawn(move || closed.send(leaver.close()));
        // Longer than closing waits for a socket.
        assert!(outcome.recv_timeout(Duration::from_millis(800)).is_err());
        network.state().deliver();
        assert!(outcome.recv_timeout(PATIENCE).unwrap().is_empty());
        assert_eq!(eventually(|| stayer.lock().unwrap().engine.loss(other, 0)), Loss::Left);
        assert_eq!(stayer.lock().unwrap().engine.failure(other), failure.as_ref());
        stayer.lock().unwrap().engine.release(other);
    }
}

/// A call that fails waits for this, since its program may exit next.
#[test]
fn a_notice_is_flushed_only_once_it_has_arrived() {
    let network = Network::new();
    let ranks = ranks(&network);
    let (device, key) = &ranks[0];
    device.lock().unwrap().engine.fail(*key, abort());
    assert!(!device.lock().unwrap().engine.is_flushed());
    network.state().deliver();
    assert!(device.lock().unwrap().engine.is_flushed());
    ranks.iter().for_each(|(device, key)| device.lock().unwrap().engine.release(*key));
}

#[test]
fn a_caller_that_waits_for_the_last_write_does_not_sleep_through_it() {
    let network = Network::new();
    let (mut near, _far) = linked(&network);
    let (mut poll, mut events) = (Poll::new().unwrap(), Events::with_capacity(4));
    poll.registry().register(near.source().unwrap(), Token(0), Interest::READABLE).unwrap();
    for is_asleep in [true, false] {
        network.state().delayed = Some(Vec::new());
        assert_eq!(near.write(b"last", b"").unwrap(), 4);
        assert!(near.is_draining());
        if is_asleep {
            assert!(near.arm(false));
            poll.poll(&mut events, Some(Duration::ZERO)).unwrap();
            network.state().deliver();
            poll.poll(&mut events, Some(PATIENCE)).unwrap();
            assert!(!events.is_empty());
        } else {
            network.state().deliver();
            assert!(near.peek(1).unwrap().is_empty() && !near.arm(false));
        }
        assert!(!near.is_draining() && near.arm(false));
    }
}
