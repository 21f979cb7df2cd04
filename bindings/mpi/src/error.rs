//! Errors, and the codes by which a program asks for their texts.

use std::any::Any;
use std::collections::VecDeque;
use std::ffi::c_int;
use std::fmt::Display;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::constants::*;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Boxed, to keep the usual result small.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    class: c_int,
    text: String,
    /// The ranks that the text names.
    ranks: Vec<usize>,
    /// The communicator whose handler gets the error, if the call has none among its arguments.
    comm: Option<Handle>,
    /// What keeps that communicator alive, if the program has freed it.
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

/// Returns an error of a class, with a formatted text.
macro_rules! fail {
    ($class:ident, $($text:tt)*) => {
        return Err($crate::error::Error::new($crate::constants::$class, format_args!($($text)*)))
    };
}

pub(crate) use fail;

impl Error {
    #[cold]
    pub fn new(class: c_int, text: impl Display) -> Self {
        Self(Box::new(Details {
            class,
            text: text.to_string(),
            ranks: Vec::new(),
            comm: None,
            _owner: None,
        }))
    }

    /// Checks what one of the program's own callbacks has returned.
    pub fn check_callback(code: c_int, callback: &str) -> Result {
        if code == SUCCESS {
            return Ok(());
        }
        let class = class_of(code).unwrap_or(ERR_OTHER);
        Err(Self::new(class, format_args!("the {callback} callback returned the error {code}")))
    }

    pub fn on(mut self, comm: Handle) -> Self {
        self.0.comm = Some(comm);
        self
    }

    /// Like [`on`](Self::on), for a communicator that may live only as long as `owner`.
    pub fn on_owned(mut self, comm: Handle, owner: Arc<dyn Any + Send + Sync>) -> Self {
        self.0._owner = Some(owner);
        self.on(comm)
    }

    pub fn with_class(mut self, class: c_int) -> Self {
        self.0.class = class;
        self
    }

    pub fn comm(&self) -> Option<Handle> {
        self.0.comm
    }

    pub fn ranks(&self) -> &[usize] {
        &self.0.ranks
    }

    pub fn add_note(&mut self, note: impl Display) {
        self.0.text += &format!(" ({note})");
    }

    /// A code from which [`text_of`] gives this error's text, after the name of `function`.
    pub fn code(&self, function: &str) -> c_int {
        let Details { class, text, .. } = &*self.0;
        if *class > ERR_LASTCODE {
            // The program's own class has no room for a serial number.
            return *class;
        }
        let serial = ERRORS.fetch_add(1, Relaxed).rem_euclid(SERIAL_NUMBERS) + 1;
        // Programs compare a code with `MPI_ERR_IN_STATUS` itself.
        let code = if *class == ERR_IN_STATUS { *class } else { serial << CLASS_BITS | class };
        let mut recent = lock(&RECENT);
        if recent.len() == TEXTS_KEPT {
            recent.pop_front();
        }
        recent.push_back((code, format!("{function}: {text}")));
        code
    }
}

/// No MPI datatype maps to this one, so a call that has it is the last of its communicator.
pub const LAST_CALL_DTYPE: allfold::DType = allfold::DType::F8E5M2;

impl From<allfold::Error> for Error {
    #[cold]
    fn from(error: allfold::Error) -> Self {
        use allfold::Error::*;

        let mut text = error.to_string();
        let class = match &error {
            PeerLost { .. } | Unreachable { .. } | Aborted { .. } => ERR_PROC_ABORTED,
            Mismatch { calls, .. } => {
                for call in calls.iter().filter(|call| call.contains(LAST_CALL_DTYPE.name())) {
                    text = text.replace(call, "MPI_Finalize or MPI_Comm_free");
                }
                ERR_NOT_SAME
            }
            Refused { .. } => ERR_ARG,
            _ => ERR_OTHER,
        };
        Self(Box::new(Details { class, text, ranks: error.ranks(), comm: None, _owner: None }))
    }
}

/// The low bits of one of our codes are its class, and the rest are a serial number.
const CLASS_BITS: u32 = 8;
const SERIAL_NUMBERS: c_int = 1 << 20;
const TEXTS_KEPT: usize = 1024;

/// How many there have been.
static ERRORS: AtomicI32 = AtomicI32::new(0);

/// The latest errors' codes and texts.
static RECENT: Mutex<VecDeque<(c_int, String)>> = Mutex::new(VecDeque::new());

/// The class and the text of each code that the program has added. They follow `ERR_LASTCODE`.
static ADDED: Mutex<Vec<(c_int, Vec<u8>)>> = Mutex::new(Vec::new());

/// The attribute `MPI_LASTUSEDCODE`.
pub static LAST_CLASS: AtomicI32 = AtomicI32::new(ERR_LASTCODE);

fn added_index(code: c_int) -> Option<usize> {
    usize::try_from(code.checked_sub(ERR_LASTCODE + 1)?).ok()
}

pub fn class_of(code: c_int) -> Option<c_int> {
    match code {
        ..0 => None,
        0..ERR_LASTCODE => Some(code & ((1 << CLASS_BITS) - 1)),
        ERR_LASTCODE => Some(code),
        _ => lock(&ADDED).get(added_index(code)?).map(|(class, _)| *class),
    }
}

pub fn text_of(code: c_int) -> Vec<u8> {
    if let Some((_, text)) = added_index(code).and_then(|index| lock(&ADDED).get(index).cloned()) {
        return text;
    } else if let Some((_, text)) = lock(&RECENT).iter().rfind(|(recent, _)| *recent == code) {
        return text.clone().into();
    }
    match CLASS_NAMES.iter().find(|(class, _)| Some(*class) == class_of(code)) {
        Some((_, name)) => name.as_bytes().into(),
        None => format!("the unknown error {code}").into(),
    }
}

/// Adds a code of `class`, or else a new class.
pub fn add_code(class: Option<c_int>) -> c_int {
    let mut added = lock(&ADDED);
    let code = ERR_LASTCODE + 1 + added.len() as c_int;
    added.push((class.unwrap_or(code), Vec::new()));
    if class.is_none() {
        LAST_CLASS.store(code, Relaxed);
    }
    code
}

pub fn set_text(code: c_int, text: &[u8]) -> Result {
    let mut added = lock(&ADDED);
    let Some(entry) = added_index(code).and_then(|index| added.get_mut(index)) else {
        fail!(ERR_ARG, "{code} is not an error code that the program has added");
    };
    entry.1 = text.into();
    Ok(())
}

/// A panic is reported as an error, and must not make later calls fail too.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
