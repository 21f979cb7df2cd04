//! Machines that lack something. These need no GPU.

use std::path::Path;
use std::process::Command;

use allfold::nccl::Gpu;
use allfold::{Error, Options};

fn reason_for(path: &Path) -> String {
    let typed = |name: &str| (name == "ALLFOLD_NCCL_PATH").then(|| format!(" {} ", path.display()));
    let Err(Error::NoGpu { reason, .. }) = Gpu::open(&Options::from_variables(typed).unwrap(), 0)
    else {
        panic!("{} was not refused", path.display())
    };
    assert!(reason.contains("Set ALLFOLD_NCCL_PATH"), "{reason}");
    reason
}

/// A library that gives a version, and has no other function.
fn library_of_version(code: u32, directory: &Path) {
    let source = directory.join("version.rs");
    let body = format!("(code: &mut u32) -> i32 {{ *code = {code}; 0 }}");
    std::fs::write(&source, format!("#[no_mangle] extern \"C\" fn ncclGetVersion{body}")).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--crate-type=cdylib", "-o"]).arg(directory.join("libnccl.so.2")).arg(source);
    assert!(rustc.status().unwrap().success());
}

#[test]
fn a_missing_library_names_the_file_that_was_tried() {
    let directory = tempfile::tempdir().unwrap();
    let (named, default) = (directory.path().join("x.so"), directory.path().join("libnccl.so.2"));
    for (path, tried) in [(&*named, &named), (directory.path(), &default)] {
        let reason = reason_for(path);
        assert!(reason.contains(&format!("NCCL from {}: ", tried.display())), "{reason}");
    }
}

#[test]
fn another_library_is_refused() {
    assert!(reason_for("libm.so.6".as_ref()).contains("it has no function ncclGetVersion"));
}

#[test]
fn an_old_or_incomplete_library_is_refused() {
    for (code, flaw) in [
        (2_708, "it is version 2.7.8, which is too old"),
        (21_304, "it is version 2.13.4, which is too old"),
        (21_400, "it has no function ncclGetUniqueId"),
    ] {
        let directory = tempfile::tempdir().unwrap();
        library_of_version(code, directory.path());
        let reason = reason_for(directory.path());
        assert!(reason.contains(flaw) && reason.contains("NCCL 2.14.0 or later"), "{reason}");
    }
}

#[test]
fn a_gpu_that_is_not_there_says_what_to_set() {
    let error = Gpu::open(&Options::from_env().unwrap(), usize::MAX).unwrap_err();
    // Which is missing first depends on the machine: NCCL, the driver or that GPU.
    let settings = ["ALLFOLD_NCCL_PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"];
    assert!(matches!(error, Error::NoGpu { .. }), "{error}");
    assert!(settings.iter().any(|setting| error.to_string().contains(setting)), "{error}");
}
