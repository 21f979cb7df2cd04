//! Invariants of the trace's reader. Each function takes any bytes, and panics if one fails.

use allfold_transport::wire::Wire;

use super::format::{self, Block, Process};
use super::read;

/// Reads `input` as a file.
pub fn trace_file(input: &[u8]) {
    let Ok(trace) = read(input, 8) else { return };
    assert!(trace.groups.iter().all(|group| group.rank < group.size));
    assert!(trace.calls.is_sorted_by(|one, next| one.start < next.start));
    for call in &trace.calls {
        assert!(call.start <= call.end && (call.kind as usize) < trace.kinds.len());
        assert!(i64::try_from(trace.process.epoch + call.end).is_ok());
    }
}

/// Reads `input` as one block after another. They get the checksums that a fuzzer could not guess.
pub fn trace_blocks(mut input: &[u8]) {
    let mut file = format::header(&Process::default());
    while let Ok(block) = Block::take(&mut input) {
        assert_eq!(Block::decode(&block.encode()).as_ref(), Ok(&block));
        format::put_record(&block, &mut file);
    }
    trace_file(&file);
}
