//! The Redis store, against servers that the tests start.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::thread;
use std::time::Duration;

use allfold::store::{RedisStore, Store};

use crate::support::{Process, assert_fails};

const PASSWORD: &str = "open/sesame";

/// A server on loopback that keeps nothing on disk, and its port.
fn start_redis() -> (Process, u16) {
    // Redis cannot choose its own port, and another test may take the one that we found free.
    let attempt = |_| {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        let mut server = Process::start(command.args(["--requirepass", PASSWORD]));
        server.announced("Ready to accept connections").map(|_| (server, port))
    };
    (0..5).find_map(attempt).expect("redis-server did not start")
}

fn connect(port: u16, database: u8) -> RedisStore {
    RedisStore::connect(&format!(" redis://:open%2Fsesame@localhost:{port}/{database} ")).unwrap()
}

fn new_store() -> (Process, RedisStore) {
    let (server, port) = start_redis();
    (server, connect(port, 0))
}

conformance!(
    #[ignore = "needs redis-server"]
    plain,
    new_store()
);

#[test]
#[ignore = "needs redis-server"]
fn clients_agree_on_one_winner_within_their_database() {
    let (_server, port) = start_redis();
    let claim = |racer: u8| {
        let store = connect(port, 1);
        Vec::from_iter(
            (0..50).map(|key| store.compare_set(&key.to_string(), b"", &[racer]).unwrap()),
        )
    };
    let [first, second] = thread::scope(|scope| {
        [1, 2].map(|racer| scope.spawn(move || claim(racer))).map(|it| it.join().unwrap())
    });
    assert_eq!(first, second);
    let other = connect(port, 2);
    assert_eq!(other.get("0").unwrap(), None);
    assert_eq!(other.local_address(), Some(Ipv4Addr::LOCALHOST.into()));
    assert_eq!(other.server_address(), other.local_address());
}

#[test]
#[ignore = "needs redis-server"]
fn failures_name_the_server_but_no_password() {
    let (server, port) = start_redis();
    let refused = |login: &str| RedisStore::connect(&format!("redis://{login}127.0.0.1:{port}"));
    assert_fails(refused(""), "NOAUTH");
    let wrong = refused(":sesame@").unwrap_err().to_string();
    assert!(wrong.contains("authentication failed"), "{wrong}");
    let store = connect(port, 3);
    drop(server);
    let gone = store.wait(&["key"], Duration::MAX).unwrap_err().to_string();
    for text in [wrong, gone, format!("{store:?}")] {
        assert!(text.contains(&format!(":{port}")) && !text.contains("sesame"), "{text}");
    }
}

#[test]
fn a_bad_url_is_refused_without_showing_it() {
    for url in
        ["sesame", "redis://:sesame@", "redis://:sesame@localhost/x", "redis://localhost:0#sesame@"]
    {
        let message = RedisStore::connect(url).unwrap_err().to_string();
        assert!(message.contains("not valid") && !message.contains("sesame"), "{message}");
    }
}
