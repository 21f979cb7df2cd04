//! All that a stranger can say to a listener, or to a caller.
#![no_main]

use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use allfold_transport::connect::handshake::{
    Answer, Greeting, Reception, Request, read_preamble, read_record,
};
use allfold_transport::security::{Role, Secret, authenticate};
use allfold_transport::wire::Wire;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    if let Ok(version) = finish(read_preamble(&mut rest)) {
        assert_eq!([&b"allfold\0"[..], &version.to_le_bytes(), rest].concat(), input);
    }
    record::<Greeting>(input);
    record::<Reception>(input);
    record::<Request>(input);
    record::<Answer>(input);
    for role in [Role::Caller, Role::Callee] {
        let (mut stream, secret) = (tokio::io::join(input, Vec::new()), Secret::new(SECRET));
        let outcome = finish(authenticate(&mut stream, role, Some(&secret), "fuzzing", &[]));
        assert!(outcome.is_err(), "a stranger passed the challenge");
        assert!(!stream.writer().windows(SECRET.len()).any(|sent| sent == SECRET.as_bytes()));
    }
});

const SECRET: &str = "only the job knows this";

fn finish<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("it waits, though the stream has ended"),
    }
}

/// A record takes just the bytes that its length claims, and survives being sent on.
fn record<T: Wire + PartialEq + Debug>(input: &[u8]) {
    let mut rest = input;
    if let Ok(record) = finish(read_record::<T>(&mut rest)) {
        assert_eq!(u32::decode(&input[..4]), Ok((input.len() - rest.len() - 4) as u32));
        assert_eq!(T::decode(&record.encode()), Ok(record));
    }
}
