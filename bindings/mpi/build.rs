//! Gives the library the name under which programs that were built with MPICH look for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Cargo would pass `rustc-link-arg-cdylib` on to the crates that depend on this one.
        println!("cargo::rustc-link-arg=-Wl,-soname,libmpi.so.12");
    }
}
