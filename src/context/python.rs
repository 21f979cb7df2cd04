//! What only the Python and MPI bindings need of a context. None of it is part of the stable interface.

use std::time::{Duration, Instant};

use super::describe::{self, Objects};
use super::{Context, Request, Scope};
use crate::execute::{Call, Method, Signature};
use crate::{Error, Operation, Result};

/// How long a rank tries to reach its neighbours, to tell them why it leaves.
const NOTICE_LIMIT: Duration = Duration::from_millis(500);

#[doc(hidden)]
impl Context {
    /// Takes the turn of the collective `name`, whose arguments a binding has refused. A rank that
    /// waits for it then gets an error, and not the next call's data. Any other name takes no turn.
    ///
    /// Returns the number that it has used up.
    pub fn __refuse(&self, name: &str) -> Option<u64> {
        let signature = Signature::new(Method::from_name(name)?).without_arguments();
        match self.run(Call::Collective(signature, Box::new(Err(String::new())))) {
            Err(Error::Refused { operation, .. }) => operation.sequence,
            _ => None,
        }
    }

    /// Tells the other ranks that this one is about to leave because of a failure. The group goes on,
    /// and their errors show the `reason` once they have lost this rank.
    pub fn __give_reason_to_leave(&self, reason: &str) {
        if let Ok(mut locked) = self.member.lock(Operation::named("close")) {
            locked.give_reason_to_leave(self.member.key, reason);
            locked.flush(Instant::now() + NOTICE_LIMIT);
        }
    }

    pub fn __move_objects(&self, objects: Objects<'_>) -> Result<()> {
        self.run(describe::move_objects(&self.member.group, objects)).map(drop)
    }
}

#[doc(hidden)]
impl<'scope, 'a> Scope<'scope, 'a> {
    pub fn __move_objects(&self, objects: Objects<'a>) -> Request<'scope> {
        self.start(describe::move_objects(&self.context().member.group, objects))
    }
}
