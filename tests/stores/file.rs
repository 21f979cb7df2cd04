//! The file store.

use std::collections::BTreeMap;
use std::fs;

use allfold::store::{FileStore, Store};
use tempfile::{TempDir, tempdir};

use crate::support::{LONG, Process, assert_fails, child_argument};

fn new_store() -> (TempDir, FileStore) {
    let directory = tempdir().unwrap();
    let store = FileStore::open(directory.path()).unwrap();
    (directory, store)
}

conformance!(plain, new_store());

/// As `sha256sum` gives it for `colour`.
const COLOUR: &str = "d6838c357444c5ad16992daa4e21303cb3bca71e3b17a3dbdc4c91613d2fe0c6";

#[test]
fn the_format_is_fixed() {
    let (directory, store) = new_store();
    store.set("colour", b"green").unwrap();
    let files = fs::read_dir(&directory).unwrap().map(|file| {
        let file = file.unwrap();
        (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
    });
    let expected = [
        ("format", "\x14\0\0\0\0\0\0\0allfold file store 1"),
        ("f.lock", ""),
        (COLOUR, "\x05\0\0\0\0\0\0\0green"),
        ("d.lock", ""),
    ];
    assert_eq!(BTreeMap::from_iter(files), expected.map(|(a, b)| (a.into(), b.into())).into());
}

#[test]
fn another_format_or_a_damaged_file_is_refused() {
    let (directory, store) = new_store();
    fs::write(directory.path().join(COLOUR), "\x05\0\0\0\0\0\0\0gre").unwrap();
    assert_fails(store.get("colour"), "is damaged");
    fs::write(directory.path().join("format"), "\x14\0\0\0\0\0\0\0allfold file store 2").unwrap();
    assert_fails(FileStore::open(&directory), "its format is \"allfold file store 2\"");
}

#[test]
fn a_missing_directory_is_made_and_a_removed_one_is_an_error() {
    let parent = tempdir().unwrap();
    let path = parent.path().join("my job").join("store");
    let store = FileStore::open(&path).unwrap();
    assert_fails(FileStore::open(path.join("format")), "my job");
    fs::remove_dir_all(&path).unwrap();
    assert_fails(store.get("key"), "my job");
    assert_fails(store.wait(&["key"], LONG), "my job");
}

#[test]
fn a_draft_that_a_killed_writer_left_is_ignored() {
    let (directory, store) = new_store();
    for draft in ["d.new", "0123456789abcdef0123456789abcdef.new"] {
        fs::write(directory.path().join(draft), "\x05\0\0").unwrap();
    }
    assert_eq!(store.get("colour").unwrap(), None);
    assert_eq!(store.add("colour", 2).unwrap(), 2);
}

/// These are the locks that cross hosts on GPFS. On a local file system `flock` does not see them.
// Only on Linux does the store use them.
#[cfg(target_os = "linux")]
#[test]
fn a_key_is_locked_with_fcntl() {
    use std::os::fd::AsRawFd;
    let (directory, store) = new_store();
    let (value, lock) = (directory.path().join(COLOUR), directory.path().join("d.lock"));
    // Reading a named pipe holds the store inside its lock, until this test closes the other end.
    assert!(std::process::Command::new("mkfifo").arg(&value).status().unwrap().success());
    let is_locked = || {
        let file = fs::File::open(&lock).unwrap();
        // SAFETY: zeros describe the whole file, and the description is writable.
        unsafe {
            let mut found = libc::flock { l_type: libc::F_RDLCK as _, ..std::mem::zeroed() };
            assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_GETLK, &mut found), 0);
            i32::from(found.l_type) == libc::F_WRLCK
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| assert_fails(store.get("colour"), "is damaged"));
        let _pipe = fs::File::options().write(true).open(&value).unwrap();
        assert!(is_locked());
    });
    assert!(!is_locked());
}

#[test]
fn processes_that_start_together_lose_no_update() {
    if let Some(path) = child_argument() {
        let store = FileStore::open(path).unwrap();
        return (0..200).for_each(|_| assert!(store.add("count", 1).unwrap() <= 800));
    }
    let directory = tempdir().unwrap();
    let name = "file::processes_that_start_together_lose_no_update";
    let writers = [(); 4].map(|()| Process::rerun(name, directory.path().to_str().unwrap()));
    assert!(writers.into_iter().all(Process::succeeds));
    assert_eq!(FileStore::open(&directory).unwrap().get("count").unwrap().unwrap(), "800");
}

#[test]
fn a_killed_writer_leaves_a_whole_value_and_no_lock() {
    let values = [vec![1; 1 << 20], vec![2; 2 << 20]];
    if let Some(path) = child_argument() {
        let store = FileStore::open(path).unwrap();
        for value in values.iter().cycle() {
            store.set("key", value).unwrap();
            println!("written");
        }
    }
    let (directory, store) = new_store();
    let name = "file::a_killed_writer_leaves_a_whole_value_and_no_lock";
    for round in 0..10 {
        let mut writer = Process::rerun(name, directory.path().to_str().unwrap());
        writer.announced("written").unwrap();
        // Moves the kill to another point of the write.
        std::thread::sleep(std::time::Duration::from_micros(150 * round));
        drop(writer);
        assert!(values.contains(&store.get("key").unwrap().unwrap().into()));
        store.set("key", b"the next writer's").unwrap();
    }
}
