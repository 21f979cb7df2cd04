//! Finds our MPI library, and makes a program load it in place of any other.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::environment::variable;
use crate::{Result, sys};

/// No other MPI has a file of this name. Its soname is `libmpi.so.12`, so once it is loaded, the
/// loader looks for no other file, whatever a program's RPATH says.
const FILE: &str = "liballfold_mpi.so";
const SETTING: &str = "ALLFOLD_MPI_PATH";
/// Where it may be, from the directory of this program: in a wheel, a build tree, or a prefix.
const PLACES: [&str; 3] = ["lib", "", "../lib/allfold"];

pub struct Library {
    /// It is absolute, since a rank may change its directory before it starts another program.
    path: PathBuf,
}

impl Library {
    pub fn find() -> Result<Self> {
        let program = sys::own_file()?;
        let path = match variable(SETTING) {
            Some(setting) => named_by(Path::new(&setting))?,
            None => near(&program)?,
        };
        // The loader's lists have no way to quote these.
        let text = path.to_string_lossy();
        if text.contains([':', ';']) {
            let advice = format!("Copy it elsewhere, and name the copy in {SETTING}");
            return Err(
                format!("cannot load {text}, as its path has : or ; in it. {advice}").into()
            );
        }
        Ok(Self { path })
    }

    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![("MPITRAMPOLINE_LIB", self.path.clone().into())];
        match self.path.parent() {
            // A space separates the entries of LD_PRELOAD, but not those of LD_LIBRARY_PATH.
            Some(directory) if self.path.to_string_lossy().contains(' ') => {
                variables.push(append("LD_LIBRARY_PATH", directory.as_os_str()));
                variables.push(append("LD_PRELOAD", FILE.as_ref()));
            }
            _ => variables.push(append("LD_PRELOAD", self.path.as_os_str())),
        }
        let collectives = "JAX_CPU_COLLECTIVES_IMPLEMENTATION";
        variables.push((collectives, variable(collectives).unwrap_or("mpi".into())));
        variables
    }
}

fn named_by(setting: &Path) -> Result<PathBuf> {
    let places = [setting.join(FILE), setting.join("lib/allfold").join(FILE), setting.to_owned()];
    let expected = format!("{FILE}, its directory, or the prefix that it is installed in");
    let invalid = || format!("{SETTING}={setting:?} is not valid: expected {expected}").into();
    places.iter().find_map(|path| resolve(path)).ok_or_else(invalid)
}

fn near(program: &Path) -> Result<PathBuf> {
    let places = PLACES.map(|place| program.with_file_name(Path::new(place).join(FILE)));
    places.iter().find_map(|path| resolve(path)).ok_or_else(|| {
        let tried = places.map(|path| path.display().to_string()).join(", ");
        format!(
            "could not find allfold's MPI library, which the Python wheel includes. Or install it \
             with `bindings/c/install.sh PREFIX`, and set {SETTING}=PREFIX. Tried {tried}"
        )
        .into()
    })
}

/// The loader would pass over any other file, and leave the program on its own MPI.
fn resolve(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|path| path.ends_with(FILE) && path.is_file())
}

/// Ours comes last, because sanitizers and MPI profilers must be loaded first.
fn append(name: &'static str, entry: &OsStr) -> (&'static str, OsString) {
    let mut list = env::var_os(name).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(entry);
    (name, list)
}
