use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::recipes::part::Part;
use crate::{Error, Result};

/// The name of a lock: 1 to 256 bytes of UTF-8 without NUL, compared and sorted as bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(Arc<str>);

impl Name {
    /// The longest name, in bytes.
    pub const MAX_LEN: usize = 256;

    /// The most names that one call may lock or claim.
    pub const MAX_PER_CALL: usize = 1024;

    /// Checks `name`. Nothing is trimmed, folded or normalised.
    pub fn new(name: &str) -> Result<Self> {
        if name.is_empty() || name.len() > Self::MAX_LEN {
            let (max, len) = (Self::MAX_LEN, name.len());
            return Err(Error::invalid(format!("a lock name is 1 to {max} bytes, not {len}")));
        }
        if name.contains('\0') {
            return Err(Error::invalid("a lock name cannot contain NUL"));
        }
        Ok(Self(name.into()))
    }

    /// Checks several names and returns them in locking order, without repeats. It refuses the
    /// [`parts`](Self::parts) of a semaphore or a read-write lock.
    pub fn sorted(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Self>> {
        let names = names.into_iter().take(Self::MAX_PER_CALL + 1);
        let mut names: Vec<_> =
            names.map(|name| Self::picked(name.as_ref())).collect::<Result<_>>()?;
        if names.is_empty() || names.len() > Self::MAX_PER_CALL {
            return Err(Error::invalid(format!("give 1 to {} lock names", Self::MAX_PER_CALL)));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }
}

/// Separates applications that share a lock server or a store: 1 to 64 ASCII letters, digits,
/// `-` and `_`. It is `default` unless set.
///
/// It is chosen once, on [`Locks`](crate::Locks), and reaches the store inside each token.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Namespace(Arc<str>);

impl Namespace {
    /// Checks `namespace`.
    pub fn new(namespace: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if (1..=64).contains(&namespace.len()) && namespace.bytes().all(allowed) {
            Ok(Self(namespace.into()))
        } else {
            Err(Error::invalid("a namespace is 1 to 64 ASCII letters, digits, `-` and `_`"))
        }
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".into())
    }
}

macro_rules! checked_string {
    ($type:ty) => {
        impl $type {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl PartialEq<str> for $type {
            fn eq(&self, other: &str) -> bool {
                &*self.0 == other
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::new(text)
            }
        }

        impl TryFrom<String> for $type {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                Self::new(&text)
            }
        }

        impl From<$type> for String {
            fn from(text: $type) -> Self {
                text.as_str().to_owned()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }
    };
}

checked_string!(Name);
checked_string!(Namespace);

/// A part of a recipe shows as `"exports" (permit 2)`.
impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Part::split(self) {
            Some((base, part)) => write!(f, "{base:?} ({part})"),
            None => self.0.fmt(f),
        }
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
