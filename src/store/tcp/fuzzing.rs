//! Invariants of the TCP store's parsers. Each function takes any bytes, and panics if one fails.

use bytes::Bytes;

use super::protocol::{
    Dialect, MAX_MESSAGE, Parsed, Reply, Request, Shape, Unparsed, encode_status, parse_reply,
};

/// Reads `input` as a server would.
pub fn request(input: &[u8]) {
    check(input, |input| Request::parse(input).map(|(request, length)| (request.encode(), length)));
}

/// Reads `input` as a client would, as every kind of reply from either kind of server.
pub fn reply(input: &[u8]) {
    for dialect in [Dialect::PyTorch, Dialect::Allfold] {
        reply_as::<u8>(input, dialect, Reply::Flag);
        reply_as::<u32>(input, dialect, Reply::Nonce);
        reply_as::<i64>(input, dialect, Reply::Number);
        reply_as::<Bytes>(input, dialect, Reply::Value);
    }
}

fn reply_as<T: Shape>(input: &[u8], dialect: Dialect, field: fn(T) -> Reply) {
    check(input, |input| {
        let (reply, length) = parse_reply(dialect, input)?;
        let mut encoded = Vec::new();
        if dialect == Dialect::Allfold {
            encode_status(reply.as_ref().err(), &mut encoded);
        }
        if let Ok(reply) = reply {
            field(reply).encode(&mut encoded);
        }
        Ok((encoded, length))
    });
}

/// `reencode` parses a message, and encodes it again.
fn check(input: &[u8], reencode: impl Fn(&[u8]) -> Parsed<Vec<u8>>) {
    match reencode(input) {
        Ok((encoded, length)) => {
            assert_eq!(encoded, input[..length]);
            // A reader that has only a part must wait, and not for more than will come.
            for cut in [0, length / 2, length - 1] {
                let Err(Unparsed::Incomplete(needed)) = reencode(&input[..cut]) else {
                    panic!("{cut} of {length} bytes are not incomplete");
                };
                assert!(cut < needed && needed <= length);
            }
        }
        Err(Unparsed::Incomplete(needed)) => assert!(input.len() < needed && needed <= MAX_MESSAGE),
        Err(invalid) => assert_eq!(reencode(&[input, &[0; 16]].concat()), Err(invalid)),
    }
}
