use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::store::tcp::fuzzing;

/// An opcode or a status, and then mostly well-formed fields, so that many inputs parse.
fn messages() -> impl Strategy<Value = Vec<u8>> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..6);
    let string = bytes().prop_map(|it| [&(it.len() as u64).to_le_bytes()[..], &it].concat());
    let count = (0..3_u64).prop_map(|count| count.to_le_bytes().to_vec());
    let fields = prop::collection::vec(prop_oneof![6 => string, 2 => count, 1 => bytes()], 0..6);
    (0..20_u8, fields).prop_map(|(first, fields)| [vec![first], fields.concat()].concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_parses_encodes_to_the_same_bytes(input in messages()) {
        fuzzing::request(&input);
        fuzzing::reply(&input);
        fuzzing::reply(&input[1..]);
    }
}

#[test]
fn a_request_is_refused_before_it_grows_past_the_limit() {
    let value = vec![0; 8 << 20];
    let request = Request::MultiSet { pairs: vec![(b"key", &value); 8] }.encode();
    let up_to_the_last_value = &request[..request.len() - value.len()];
    let refusal = Unparsed::Invalid("a message is too long");
    assert_eq!(Request::parse(up_to_the_last_value), Err(refusal));
}
