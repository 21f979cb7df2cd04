//! Serves one client's requests, in order.

use std::io;
use std::pin::pin;

use bytes::Bytes;
use tokio::select;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Shared;
use crate::Result;
use crate::store::tcp::connection::{Connection, violation};
use crate::store::tcp::protocol::{Dialect, Refusal, Reply, Request, encode_status};

/// Requests up to this size do not count against the budget. Replies are written in pieces of it.
const SMALL: usize = 64 << 10;

/// Returns when the server stops. A request that can be answered at once is answered first.
pub(super) async fn run(client: (Connection, Dialect), shared: &Shared) -> io::Result<()> {
    let (mut connection, dialect) = client;
    let mut stopped = pin!(shared.stopped());
    let cancel = Request::CancelWait.encode();
    loop {
        let (bytes, _reserved) = select! {
            biased;
            next = next_request(&mut connection, &shared.request_budget) => next?,
            () = &mut stopped => return Ok(()),
        };
        let (request, _) = Request::parse(&bytes).expect("these bytes have just been parsed");
        select! {
            biased;
            answer = shared.contents.answer(request) => reply(&mut connection, dialect, answer).await?,
            cancelled = connection.continues_with(&cancel) => if !cancelled? {
                return Err(violation("a request came during a wait"));
            },
            () = &mut stopped => return Ok(()),
        }
    }
}

/// The bytes of one whole request, and their share of the `budget`.
async fn next_request<'a>(
    connection: &mut Connection,
    budget: &'a Semaphore,
) -> io::Result<(Bytes, SemaphorePermit<'a>)> {
    let reserve = |bytes: usize| {
        budget.try_acquire_many(bytes as u32).map_err(|_| {
            io::Error::new(io::ErrorKind::OutOfMemory, "too many large requests came at once")
        })
    };
    let mut reserved = reserve(0)?;
    let measure = |input: &[u8]| Request::parse(input).map(|(_, length)| ((), length));
    let permit = |needed: usize| {
        reserve(needed.saturating_sub(SMALL + reserved.num_permits()))
            .map(|more| reserved.merge(more))
    };
    let ((), bytes) = connection.receive(measure, permit).await?;
    Ok((bytes, reserved))
}

async fn reply(
    connection: &mut Connection,
    dialect: Dialect,
    answer: Result<Vec<Reply>>,
) -> io::Result<()> {
    let mut output = Vec::new();
    let fields = match dialect {
        // Closing the connection is the only way to refuse PyTorch's client.
        Dialect::PyTorch => answer.map_err(io::Error::other)?,
        Dialect::Allfold => {
            let answer = answer.map_err(Refusal::of);
            encode_status(answer.as_ref().err(), &mut output);
            answer.unwrap_or_default()
        }
    };
    for field in fields {
        field.encode(&mut output);
        if output.len() >= SMALL {
            connection.send(&output).await?;
            output.clear();
        }
    }
    connection.send(&output).await
}
