//! The server's side of the greeting.

use std::io;

use allfold_transport::security::Role;

use crate::store::tcp::connection::{Connection, Setup, violation};
use crate::store::tcp::protocol::{Dialect, FULL, HELLO, MAGIC, Reply, Request, WELCOME};
use crate::store::tcp::socket::Socket;

/// Checks that `socket` is a client that may use the store, and finds out if it is allfold's or
/// PyTorch's. This compares fixed bytes and parses no length, so a stray connection cannot make the
/// server allocate. In a `shortage` of descriptors every client is refused, and allfold's is told why.
pub(super) async fn admit(
    socket: Socket,
    setup: &Setup,
    shortage: Option<String>,
) -> io::Result<(Connection, Dialect)> {
    let mut connection = Connection::open(socket, Role::Callee, setup).await?;
    if !skip(&mut connection, Request::Validate { magic: MAGIC }).await? {
        return Err(violation("it is not a store's client"));
    }
    let is_ours = skip(&mut connection, Request::Ping { nonce: HELLO }).await?;
    if let Some(shortage) = shortage {
        if is_ours {
            let mut answer = FULL.to_le_bytes().to_vec();
            Reply::Value(shortage.clone().into()).encode(&mut answer);
            connection.send(&answer).await?;
        }
        Err(io::Error::other(shortage))
    } else if is_ours {
        connection.send(&WELCOME.to_le_bytes()).await?;
        connection.authenticate(Role::Callee, setup).await?;
        Ok((connection, Dialect::Allfold))
    } else if setup.secret.is_none() {
        Ok((connection, Dialect::PyTorch))
    } else {
        Err(violation("it is PyTorch's client, which cannot prove the secret"))
    }
}

/// Consumes `request` if it is next in the input, and says whether it was.
async fn skip(connection: &mut Connection, request: Request<'_>) -> io::Result<bool> {
    let expected = request.encode();
    let found = connection.continues_with(&expected).await?;
    connection.take(if found { expected.len() } else { 0 });
    Ok(found)
}
