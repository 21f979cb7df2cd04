//! The server's side of the greeting.

use std::io;

use allfold_transport::security::Role;

use crate::store::tcp::connection::{Connection, Setup, violation};
use crate::store::tcp::protocol::{Dialect, FULL, HELLO, MAGIC, Reply, Request, WELCOME};
use crate::store::tcp::socket::Socket;

/// Finds out whether `socket` is a client that may use the store, and whose. It compares fixed
/// bytes and parses no length, so a stranger cannot make it allocate. With a `shortage`, no
/// client may, and allfold's are told why.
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

/// Takes `request` if it comes next.
async fn skip(connection: &mut Connection, request: Request<'_>) -> io::Result<bool> {
    let expected = request.encode();
    let found = connection.continues_with(&expected).await?;
    connection.take(if found { expected.len() } else { 0 });
    Ok(found)
}
