//! Starting, testing, waiting for and freeing requests.

use std::time::Duration;

use super::prelude::*;
use crate::error::Error;
use crate::request::{
    CancelFunction, FreeFunction, Generalized, QueryFunction, Request, detached, wait_for_any,
};

/// The request at `index`, unless it is null or inactive.
fn active(requests: Handles, index: usize) -> Result<Option<Ref<Request>>> {
    Ok(match requests.get_at(index)? {
        REQUEST_NULL => None,
        handle => Some(Ref::<Request>::find(handle)?).filter(|request| request.is_active()),
    })
}

/// The active ones among `count` requests, each with its index.
fn actives(requests: Handles, count: usize) -> Result<Vec<(usize, Ref<Request>)>> {
    let each = (0..count).map(|index| Ok(active(requests, index)?.map(|request| (index, request))));
    each.filter_map(Result::transpose).collect()
}

fn set_empty(status: Statuses) {
    status.set(Status::EMPTY);
    status.set_error(SUCCESS);
}

/// Reports a request that has finished, and ends it.
fn complete(request: &Ref<Request>, requests: Handles, index: usize, status: Statuses) -> Result {
    let (received, result) = request.outcome();
    status.set(received);
    let (is_over, deactivated) = request.deactivate();
    if is_over {
        request.remove();
        requests.set_at(index, REQUEST_NULL)?;
    }
    result.and(deactivated)
}

/// The first error of a function that completes several requests.
struct Failures {
    function: &'static str,
    first: Option<Error>,
}

impl Failures {
    fn of(function: &'static str) -> Self {
        Self { function, first: None }
    }

    fn note(&mut self, result: Result, status: Statuses) {
        status.set_error(
            result.as_ref().map_or_else(|error| error.code(self.function), |()| SUCCESS),
        );
        self.first = self.first.take().or(result.err());
    }

    fn result(self) -> Result {
        self.first.map_or(Ok(()), |error| Err(error.with_class(ERR_IN_STATUS)))
    }
}

/// Completes all the requests, or those that have finished if one has failed.
fn complete_all(
    function: &'static str,
    count: usize,
    requests: Handles,
    statuses: Statuses,
) -> Result {
    let mut failures = Failures::of(function);
    for index in 0..count {
        let status = statuses.at(index);
        match active(requests, index)? {
            Some(request) if request.wait_for(Duration::ZERO) => {
                failures.note(complete(&request, requests, index, status), status);
            }
            Some(_) => status.set_error(ERR_PENDING),
            None => set_empty(status),
        }
    }
    failures.result()
}

/// Completes one request, and returns its result. None means that some are active, and none has finished.
fn complete_any(
    count: usize,
    requests: Handles,
    found: Pointer<c_int>,
    status: Statuses,
) -> Result<Option<Result>> {
    let actives = actives(requests, count)?;
    found.set(UNDEFINED)?;
    if actives.is_empty() {
        set_empty(status);
        return Ok(Some(Ok(())));
    }
    let Some((index, request)) =
        actives.iter().find(|(_, request)| request.wait_for(Duration::ZERO))
    else {
        return Ok(None);
    };
    found.set_number(*index)?;
    Ok(Some(complete(request, requests, *index, status)))
}

fn complete_some(
    function: &'static str,
    count: usize,
    requests: Handles,
    completed: Pointer<c_int>,
    indices: Pointer<c_int>,
    statuses: Statuses,
) -> Result {
    let mut actives = actives(requests, count)?;
    if actives.is_empty() {
        return completed.set(UNDEFINED);
    }
    actives.retain(|(_, request)| request.wait_for(Duration::ZERO));
    completed.set_number(actives.len())?;
    indices.write(actives.iter().map(|(index, _)| *index as c_int))?;
    let mut failures = Failures::of(function);
    for (place, (index, request)) in actives.iter().enumerate() {
        failures.note(complete(request, requests, *index, statuses.at(place)), statuses.at(place));
    }
    failures.result()
}

/// Blocks until one of the requests has finished, unless none is active.
fn wait_for_one(count: usize, requests: Handles) -> Result {
    let actives = actives(requests, count)?;
    let requests = || actives.iter().map(|(_, request)| &**request);
    while !actives.is_empty() && !requests().any(|request| request.wait_for(Duration::ZERO)) {
        wait_for_any(requests());
    }
    Ok(())
}

export!(
    fn Start(request: Handles) -> Result {
        Startall(1, request)
    }

    fn Startall(count: usize, requests: Handles) -> Result {
        (0..count).try_for_each(|index| Ref::<Request>::find(requests.get_at(index)?)?.start())
    }

    fn Wait(handle: Handles, status: Statuses) -> Result {
        let Some(request) = active(handle, 0)? else {
            set_empty(status);
            return Ok(());
        };
        request.wait_for(Duration::MAX);
        complete(&request, handle, 0, status)
    }

    fn Test(handle: Handles, flag: Pointer<c_int>, status: Statuses) -> Result {
        let is_finished = active(handle, 0)?.is_none_or(|request| request.wait_for(Duration::ZERO));
        flag.set_flag(is_finished)?;
        if is_finished { Wait(handle, status) } else { Ok(()) }
    }

    fn Request_get_status(handle: Handle, flag: Pointer<c_int>, status: Statuses) -> Result {
        if handle == REQUEST_NULL {
            set_empty(status);
            return flag.set_flag(true);
        }
        let request = Ref::<Request>::find(handle)?;
        if !request.wait_for(Duration::ZERO) {
            return flag.set_flag(false);
        }
        let (received, result) = request.outcome();
        status.set(received);
        flag.set_flag(true).and(result)
    }

    fn Waitall(count: usize, requests: Handles, statuses: Statuses) -> Result {
        /// How often to look for a failure of a later request, which an earlier one may depend on.
        const PATIENCE: Duration = Duration::from_millis(200);

        let actives = actives(requests, count)?;
        'all: for (_, request) in &actives {
            while !request.wait_for(PATIENCE) {
                if actives.iter().any(|(_, request)| request.has_failed()) {
                    break 'all;
                }
            }
        }
        complete_all("MPI_Waitall", count, requests, statuses)
    }

    fn Testall(
        count: usize,
        requests: Handles,
        flag: Pointer<c_int>,
        statuses: Statuses,
    ) -> Result {
        let actives = actives(requests, count)?;
        let are_finished = actives.iter().all(|(_, request)| request.wait_for(Duration::ZERO));
        flag.set_flag(are_finished)?;
        if are_finished || actives.iter().any(|(_, request)| request.has_failed()) {
            complete_all("MPI_Testall", count, requests, statuses)?;
        }
        Ok(())
    }

    fn Waitany(count: usize, requests: Handles, index: Pointer<c_int>, status: Statuses) -> Result {
        wait_for_one(count, requests)?;
        complete_any(count, requests, index, status)?.expect("a request stays finished")
    }

    fn Testany(
        count: usize,
        requests: Handles,
        index: Pointer<c_int>,
        flag: Pointer<c_int>,
        status: Statuses,
    ) -> Result {
        let result = complete_any(count, requests, index, status)?;
        flag.set_flag(result.is_some())?;
        result.unwrap_or(Ok(()))
    }

    fn Waitsome(
        count: usize,
        requests: Handles,
        completed: Pointer<c_int>,
        indices: Pointer<c_int>,
        statuses: Statuses,
    ) -> Result {
        wait_for_one(count, requests)?;
        complete_some("MPI_Waitsome", count, requests, completed, indices, statuses)
    }

    fn Testsome(
        count: usize,
        requests: Handles,
        completed: Pointer<c_int>,
        indices: Pointer<c_int>,
        statuses: Statuses,
    ) -> Result {
        complete_some("MPI_Testsome", count, requests, completed, indices, statuses)
    }

    fn Cancel(request: Handles) -> Result {
        request.find::<Request>()?.cancel()
    }

    fn Test_cancelled(status: Statuses, flag: Pointer<c_int>) -> Result {
        flag.set_flag(status.get()?.is_cancelled)
    }

    fn Status_set_cancelled(status: Statuses, is_cancelled: bool) -> Result {
        status.set(Status { is_cancelled, ..status.get()? });
        Ok(())
    }

    fn Request_free(handle: Handles) -> Result {
        let request = handle.find::<Request>()?;
        handle.set(REQUEST_NULL)?;
        match &*request {
            // The program still needs a copy of the handle to complete it.
            Request::Generalized(generalized) if !generalized.abandon() => return Ok(()),
            Request::Generalized(generalized) => {
                request.remove();
                return generalized.free();
            }
            _ => request.remove(),
        }
        detached::add_freed(&request);
        Ok(())
    }

    fn Grequest_start(
        query: Option<QueryFunction>,
        free: Option<FreeFunction>,
        cancel: Option<CancelFunction>,
        state: WithAbi<Address>,
        request: Handles,
    ) -> Result {
        let (Some(query), Some(free), Some(cancel)) = (query, free, cancel) else {
            fail!(ERR_ARG, "a callback is null")
        };
        request.give(Request::Generalized(Generalized::new(
            (query, free, cancel),
            state.0,
            state.1,
        )))
    }

    fn Grequest_complete(request: Ref<Request>) -> Result {
        let Request::Generalized(generalized) = &*request else {
            fail!(ERR_REQUEST, "the request is not a generalized one")
        };
        if generalized.complete() {
            request.remove();
            generalized.free()?;
        }
        Ok(())
    }
);
