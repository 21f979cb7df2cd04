//! Our client against PyTorch's server, and PyTorch's client against ours.

use std::env;
use std::process::Command;

use allfold::Error;
use allfold::Secret;
use allfold::store::{PrefixStore, Store, TcpStore};

use crate::conformance;
use crate::support::{LONG, Process, assert_fails, connect, options, server_and_client};

fn python(script: &str, argument: &str) -> Process {
    let python = env::var_os("ALLFOLD_TEST_PYTHON").expect("ALLFOLD_TEST_PYTHON is not set");
    Process::start(Command::new(python).args(["-c", script, argument]))
}

#[test]
#[ignore = "needs PyTorch, in the Python that ALLFOLD_TEST_PYTHON names"]
fn our_client_uses_pytorchs_server() {
    let mut server = python(include_str!("pytorch_server.py"), "");
    let port = server.port();
    let store = connect(port);
    assert_eq!(store.get("from pytorch").unwrap().unwrap(), "hello");

    // One server for all the checks, since PyTorch is slow to load. The one left out is that of
    // sums which overflow: PyTorch's server wraps them.
    let checks = [
        conformance::values_are_kept_exactly,
        conformance::any_text_is_a_key_of_its_own,
        conformance::add_keeps_decimal_text,
        conformance::compare_set_follows_pytorch,
        conformance::delete_says_what_it_found,
        conformance::a_timed_out_wait_lists_the_missing_keys,
        conformance::every_write_wakes_a_waiter,
        conformance::concurrent_updates_are_atomic,
        conformance::limits_are_reached_but_not_passed,
    ];
    for (index, check) in checks.into_iter().enumerate() {
        check(&PrefixStore::new(index.to_string(), &store));
    }
    store.set(&"k".repeat(8191), b"").unwrap();
    assert!(matches!(store.set(&"k".repeat(8192), b""), Err(Error::Limit { .. })));

    let mut with_secret = options();
    with_secret.secret = Some(Secret::new("secret"));
    assert_fails(TcpStore::connect("127.0.0.1", port, &with_secret), "PyTorch's server cannot");

    store.set("from allfold", b"goodbye").unwrap();
    assert!(server.succeeds());
    assert_fails(store.wait(&["never"], LONG), "the connection failed");
}

#[test]
#[ignore = "needs PyTorch, in the Python that ALLFOLD_TEST_PYTHON names"]
fn pytorchs_client_uses_our_server() {
    let (server, store) = server_and_client();
    store.set("from allfold", b"hello").unwrap();
    let client = python(include_str!("pytorch_client.py"), &server.address().port().to_string());
    assert!(client.succeeds());
    assert_eq!(store.get("from pytorch").unwrap().unwrap(), "goodbye");
}
