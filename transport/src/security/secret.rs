//! The job secret, and signatures made with it.

use std::fmt;
use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;

/// A secret that all ranks of a job share. It never crosses the wire or enters a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Arc<[u8]>);

impl Secret {
    /// A secret of any length. Choose one that cannot be guessed, such as 32 random bytes.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(bytes.into().into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// An HMAC-SHA-256.
pub type Signature = [u8; 32];

/// Signs `parts`. Where one part ends and the next begins is signed too.
pub fn sign(secret: &Secret, parts: &[&[u8]]) -> Signature {
    mac(secret, parts).finalize().into_bytes().into()
}

/// Whether `signature` is that of `parts`, in a time that does not tell how near it came.
pub fn verify(secret: &Secret, parts: &[&[u8]], signature: &[u8]) -> bool {
    mac(secret, parts).verify_slice(signature).is_ok()
}

fn mac(secret: &Secret, parts: &[&[u8]]) -> Hmac<Sha256> {
    let mut mac = Hmac::new_from_slice(&secret.0).expect("HMAC takes keys of any length");
    for part in parts {
        Mac::update(&mut mac, &(part.len() as u64).to_le_bytes());
        Mac::update(&mut mac, part);
    }
    mac
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_binds_the_secret_the_bytes_and_their_boundaries() {
        let secret = Secret::new("key");
        let signature = sign(&secret, &[b"ab", b"c"]);
        assert!(verify(&secret, &[b"ab", b"c"], &signature));
        assert!(!verify(&secret, &[b"a", b"bc"], &signature));
        assert!(!verify(&secret, &[b"ab", b"c"], &signature[..31]));
        assert!(!verify(&Secret::new("other"), &[b"ab", b"c"], &signature));
    }

    #[test]
    fn signatures_are_those_of_pythons_hmac() {
        let signature = sign(&Secret::new("key"), &[b"ab", b"c"]);
        let hex: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "8c568fcbf2953946832018520a5eb5a6a63fe007671cf14e924b528f355076d0");
    }

    #[test]
    fn debug_hides_the_secret() {
        assert_eq!(format!("{:?}", Secret::new("hunter2")), "Secret(..)");
    }
}
