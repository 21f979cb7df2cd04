use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use allfold_transport::wire::from_hex;

use super::format::{self, Block, Calls};
use super::writer::{BATCH, QUEUE};
use super::*;

impl Describe for u32 {
    fn describe(&self) -> Kind {
        let (name, call, algorithm) = ("n".into(), "c".into(), Some("a".into()));
        Kind { group: 7, tag: *self, role: Role::Send { to: 1 }, name, call, algorithm }
    }
}

/// A file whose writes wait while a test holds its lock.
#[derive(Clone, Default)]
struct Disk(Arc<Mutex<Vec<u8>>>);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk {
    fn writer(&self) -> Writer<u32> {
        Writer::start(self.clone(), &Process::default(), Instant::now()).unwrap()
    }

    fn trace(&self) -> Trace {
        read(&self.0.lock().unwrap()[..], usize::MAX).unwrap()
    }
}

/// A file of three blocks with a call each, and where each of its records ends.
fn three_blocks() -> (Vec<u8>, Vec<usize>) {
    let mut bytes = format::header(&Process::default());
    let mut ends = vec![bytes.len()];
    for start in [10, 20, 30] {
        let call = Call { kind: 0, ending: Ending::Succeeded, sequence: 1, start, end: start + 5 };
        let (groups, kinds, calls) = (Vec::new(), vec![0.describe()], Calls(vec![call]));
        format::put_record(&Block { until: 40, dropped: 0, groups, kinds, calls }, &mut bytes);
        ends.push(bytes.len());
    }
    (bytes, ends)
}

#[test]
fn calls_have_their_golden_bytes() {
    use allfold_transport::wire::Wire;
    let calls = Calls(vec![
        Call { kind: 1, ending: Ending::Failed, sequence: 3, start: 64, end: 364 },
        Call { kind: 0, ending: Ending::Unfinished, sequence: 0, start: 363, end: 363 },
    ]);
    let bytes = from_hex("02000000 05 06 8001 ac02 02 05 01 00");
    assert_eq!((calls.encode(), Calls::decode(&bytes)), (bytes, Ok(calls)));
}

#[test]
fn every_call_is_read_back_and_a_finished_one_replaces_its_earlier_record() {
    let disk = Disk::default();
    let mut writer = disk.writer();
    writer.add_group(7, 1, 2);
    let (hung, slow) = (writer.next_start(), writer.next_start());
    [hung, slow].into_iter().for_each(|start| writer.add_call(100, 0, start, Ending::Unfinished));
    for sequence in 0..2 * BATCH as u64 {
        let start = writer.next_start();
        writer.add_call(sequence as u32 % 20, sequence, start, Ending::Succeeded);
    }
    writer.add_call(101, 0, slow, Ending::Failed);
    drop(writer);

    let trace = disk.trace();
    let facts = |call: &Call| (trace.kinds[call.kind as usize].tag, call.sequence, call.ending);
    let rest = (0..2 * BATCH as u64).map(|number| (number as u32 % 20, number, Ending::Succeeded));
    let expected = [(100, 0, Ending::Unfinished), (101, 0, Ending::Failed)].into_iter().chain(rest);
    assert!(trace.calls.iter().map(facts).eq(expected));
    assert!(trace.calls.iter().all(|call| call.end <= trace.calls[0].end));
    assert_eq!((trace.kinds.len(), trace.groups.len(), trace.damage), (22, 1, None));
}

#[test]
fn a_disk_that_stalls_costs_calls_and_neither_time_nor_memory() {
    let disk = Disk::default();
    let (mut writer, made) = (disk.writer(), (QUEUE + 5) * BATCH);
    let stall = disk.0.lock().unwrap();
    for _ in 0..made {
        let start = writer.next_start();
        writer.add_call(0, 0, start, Ending::Succeeded);
    }
    writer.add_group(7, 0, 1);
    writer.flush();
    drop(stall);
    drop(writer);
    let trace = disk.trace();
    assert!(trace.calls.len() <= (QUEUE + 1) * BATCH && trace.groups.len() == 1);
    assert_eq!(trace.calls.len() + trace.dropped as usize, made);
}

#[test]
fn a_panic_does_not_wait_for_a_disk_that_has_stalled() {
    let disk = Disk::default();
    let (writer, _stall) = (disk.writer(), disk.0.lock().unwrap());
    let unwind = move || {
        let _dropped = writer;
        std::panic::resume_unwind(Box::new("on purpose"))
    };
    assert!(std::thread::spawn::<_, ()>(unwind).join().is_err());
}

#[test]
fn a_reader_that_keeps_only_the_last_calls_counts_the_others() {
    let trace = read(&three_blocks().0[..], 1).unwrap();
    assert_eq!((trace.calls.len(), trace.calls[0].start, trace.skipped), (1, 30, vec![2]));
}

#[test]
fn a_file_that_is_cut_anywhere_gives_its_whole_blocks_and_says_so() {
    let (bytes, ends) = three_blocks();
    for len in 0..=bytes.len() {
        match (read(&bytes[..len], usize::MAX), ends.iter().rposition(|&end| end <= len)) {
            (Ok(trace), Some(blocks)) => {
                let cut = format!("is cut short after byte {}", ends[blocks]);
                assert_eq!(trace.damage, (ends[blocks] < len).then_some(cut));
                assert_eq!(trace.calls.len(), blocks);
            }
            (Err(error), None) => assert!(error.starts_with("is cut short"), "{error}"),
            other => panic!("{other:?} for {len} bytes"),
        }
    }
}

#[test]
fn a_change_of_any_byte_is_reported_and_spares_the_blocks_before_it() {
    let (bytes, ends) = three_blocks();
    for at in 0..bytes.len() {
        let mut bytes = bytes.clone();
        bytes[at] ^= 2;
        match (read(&bytes[..], usize::MAX), ends.iter().rposition(|&end| end <= at)) {
            (Ok(trace), Some(blocks)) => {
                assert!(trace.damage.is_some() && trace.calls.len() == blocks, "{at}")
            }
            (Err(error), None) if at < 12 => assert_eq!(error, "is not a trace of allfold's"),
            (Err(error), None) if at == 12 => {
                assert_eq!(error, "has format 3, but this allfold reads format 1")
            }
            (Err(_), None) => {}
            other => panic!("{other:?} for byte {at}"),
        }
    }
}
