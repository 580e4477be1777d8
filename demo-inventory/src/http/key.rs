use std::str::FromStr;

use fenced_store::Error;
use sha2::{Digest, Sha256};

/// A bearer token. Only its hash is kept, so the time that a comparison takes reveals nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct ApiKey([u8; 32]);

impl FromStr for ApiKey {
    type Err = Error;

    fn from_str(key: &str) -> Result<Self, Error> {
        let key = key.trim();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid(
                "an API key is printable ASCII with no spaces, and not empty",
            ));
        }
        Ok(Self(Sha256::digest(key).into()))
    }
}
