//! Challenge and response: each end proves that it knows the secret, and neither sends it.
//!
//! ```text
//! caller: has a secret (1 byte), nonce (16)
//! callee: has a secret (1 byte), nonce (16)     the end, unless both have one
//! caller: proof (32)
//! callee: proof (32), or zeros if the caller's was wrong
//! ```
//!
//! A proof signs the purpose, the prover's role and both nonces, so it cannot be replayed,
//! reflected or used for another purpose. The caller proves itself first, so a stranger who dials
//! gets nothing to test guesses against. Under TLS a proof also signs the session's channel
//! binding, so it is of no use to someone who ends TLS between the two and passes it on.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::secret::{Secret, Signature, sign, verify};
use crate::sys;

/// Which end of a connection this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It dialled.
    Caller,
    /// It accepted.
    Callee,
}

/// Proves `secret` to the other end, and has it do the same. Reads nothing past the exchange.
/// `binding` is the stream's [channel binding](super::channel_binding), or empty without TLS.
///
/// # Errors
///
/// `PermissionDenied`, at both ends, if the secrets differ or only one end has one. Any other
/// error is the stream's.
pub async fn authenticate<S: AsyncRead + AsyncWrite + Unpin>(
    stream: &mut S,
    role: Role,
    secret: Option<&Secret>,
    purpose: &str,
    binding: &[u8],
) -> io::Result<()> {
    let mut ours = [u8::from(secret.is_some()); 17];
    ours[1..].copy_from_slice(&sys::random().to_le_bytes());
    let theirs = exchange(stream, role, |_| ours).await?;
    let secret = match (secret, theirs[0]) {
        (None, 0) => return Ok(()),
        (Some(secret), 1) => secret,
        (None, 1) => return Err(denied("the other end has a job secret, and this end has none")),
        (Some(_), 0) => {
            return Err(denied("this end has a job secret, and the other end has none"));
        }
        _ => return Err(denied("the other end did not answer the challenge for the job secret")),
    };

    let (our_role, their_role): (&[u8], &[u8]) = match role {
        Role::Caller => (b"caller", b"callee"),
        Role::Callee => (b"callee", b"caller"),
    };
    let purpose = &[purpose.as_bytes(), binding].concat()[..];
    let holds = |proof: &Signature| verify(secret, &[purpose, their_role, &theirs, &ours], proof);
    let proof = exchange(stream, role, |heard| match heard {
        Some(proof) if !holds(proof) => Signature::default(),
        _ => sign(secret, &[purpose, our_role, &ours, &theirs]),
    })
    .await?;
    match (holds(&proof), binding) {
        (true, _) => Ok(()),
        (false, []) => Err(denied("the two ends have different job secrets")),
        (false, _) => Err(denied(
            "the two ends have different job secrets or releases of allfold, or a proxy between them ends TLS",
        )),
    }
}

/// Swaps `N` bytes. The caller speaks first; the callee's `say` sees what it said.
async fn exchange<S: AsyncRead + AsyncWrite + Unpin, const N: usize>(
    stream: &mut S,
    role: Role,
    say: impl FnOnce(Option<&[u8; N]>) -> [u8; N],
) -> io::Result<[u8; N]> {
    let mut heard = [0; N];
    if role == Role::Callee {
        stream.read_exact(&mut heard).await?;
    }
    stream.write_all(&say((role == Role::Callee).then_some(&heard))).await?;
    stream.flush().await?;
    if role == Role::Caller {
        stream.read_exact(&mut heard).await?;
    }
    Ok(heard)
}

fn denied(why: &str) -> io::Error {
    let advice = "give every rank, and the store, the same ALLFOLD_SECRET";
    io::Error::new(io::ErrorKind::PermissionDenied, format!("{why}: {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn meet(caller: (Option<&str>, &str), callee: (Option<&str>, &str)) -> [String; 2] {
        let (near, far) = tokio::io::duplex(64);
        let end = async |mut stream, role, (secret, purpose): (Option<&str>, &str)| {
            let result =
                authenticate(&mut stream, role, secret.map(Secret::new).as_ref(), purpose, &[])
                    .await;
            result.map_or_else(|error| error.to_string(), |()| "in".to_owned())
        };
        tokio::join!(end(near, Role::Caller, caller), end(far, Role::Callee, callee)).into()
    }

    #[tokio::test]
    async fn equal_secrets_or_none_get_in() {
        assert_eq!(meet((Some("a"), "p"), (Some("a"), "p")).await, ["in", "in"]);
        assert_eq!(meet((None, "p"), (None, "p")).await, ["in", "in"]);
    }

    #[tokio::test]
    async fn both_ends_learn_of_another_secret_or_purpose() {
        for callee in [(Some("b"), "p"), (Some("a"), "q")] {
            for error in meet((Some("a"), "p"), callee).await {
                assert!(error.contains("different job secrets"), "{error}");
            }
        }
    }

    #[tokio::test]
    async fn both_ends_learn_which_lacks_a_secret() {
        let [has, lacks] = meet((Some("a"), "p"), (None, "p")).await;
        assert!(has.contains("the other end has none"), "{has}");
        assert!(lacks.contains("this end has none"), "{lacks}");
        assert_eq!(meet((None, "p"), (Some("a"), "p")).await, [lacks, has]);
    }

    #[tokio::test]
    async fn an_echo_does_not_pass_for_the_callee() {
        let (mut near, far) = tokio::io::duplex(64);
        tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(far);
            tokio::io::copy(&mut from, &mut to).await
        });
        let result = authenticate(&mut near, Role::Caller, Some(&Secret::new("a")), "p", &[]).await;
        assert_eq!(result.unwrap_err().kind(), io::ErrorKind::PermissionDenied);
    }
}
