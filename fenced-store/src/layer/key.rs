use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderName, HeaderValue};
use sha2::Sha256;

use crate::{Error, Result, Token};

/// The header that carries signed tokens.
pub const FENCING_TOKEN: HeaderName = HeaderName::from_static("fencing-token");

const MIN_LEN: usize = 32;

/// The secret that lock holders share with a [`FenceLayer`](super::FenceLayer).
///
/// Fences never go down, so without a signature anyone who could reach the resource could shut it
/// for good with one huge number.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl Key {
    /// A key from a random secret of at least 32 bytes, such as `openssl rand -hex 32` prints.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self> {
        let secret = secret.as_ref();
        let mac = Hmac::new_from_slice(secret).ok().filter(|_| secret.len() >= MIN_LEN);
        let short = || Error::invalid(format!("a signing key needs at least {MIN_LEN} bytes"));
        // The prefix keeps these signatures apart from any other use of the same secret.
        Ok(Self(mac.ok_or_else(short)?.chain_update(b"fenced token\0")))
    }

    /// The value for a [`FENCING_TOKEN`] header: the token's line, `:`, and its HMAC-SHA-256 in hex.
    /// For several tokens, send the header once for each.
    pub fn sign(&self, token: &Token) -> HeaderValue {
        let line = token.to_string();
        let signature = hex::encode(self.0.clone().chain_update(&line).finalize().into_bytes());
        let mut value = HeaderValue::try_from(format!("{line}:{signature}"))
            .expect("a token's line is visible ASCII");
        value.set_sensitive(true);
        value
    }

    /// The token in `signed`, if this key signed it.
    pub(super) fn verify(&self, signed: &str) -> Option<Token> {
        let (line, signature) = signed.trim().rsplit_once(':')?;
        self.0.clone().chain_update(line).verify_slice(&hex::decode(signature).ok()?).ok()?;
        line.parse().ok()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}
