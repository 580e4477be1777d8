use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Name, Namespace, Result};

/// The random identity of one attempt to hold one name, written as 32 hex digits.
///
/// It tells two grants apart even when a damaged lock service gives both the same number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GrantId([u8; 16]);

impl GrantId {
    /// The id with these bytes.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The id's bytes.
    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl From<u128> for GrantId {
    fn from(id: u128) -> Self {
        Self(id.to_be_bytes())
    }
}

impl TryFrom<&[u8]> for GrantId {
    type Error = Error;

    fn try_from(bytes: &[u8]) -> Result<Self> {
        bytes.try_into().map(Self).map_err(|_| Error::invalid("a grant id is 16 bytes"))
    }
}

impl FromStr for GrantId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| Error::invalid("a grant id is 32 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// Shows a prefix only, so that a log never holds a usable token.
impl fmt::Debug for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}…", hex::encode(&self.0[..3]))
    }
}

/// Proof of one grant of one lock: a name, a number that rises from grant to grant, and a
/// [`GrantId`].
///
/// `Display` and `FromStr` use one opaque line of ASCII letters, digits, `.`, `-` and `_`. In JSON
/// the number is a string, because it can pass 2^53.
///
/// Whoever has a token can write as its holder, and a forged one with a huge number would shut
/// every real holder out. Accept tokens from trusted senders only.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
pub struct Token {
    namespace: Namespace,
    name: Name,
    number: i64,
    grant: GrantId,
}

/// Leads the line, and changes whenever its layout does.
const FORMAT: &str = "f1";

impl Token {
    /// Assembles a token. Its number must be positive.
    pub fn new(namespace: Namespace, name: Name, number: i64, grant: GrantId) -> Result<Self> {
        if number <= 0 {
            return Err(Error::invalid(format!("a token's number is positive, not {number}")));
        }
        Ok(Self { namespace, name, number, grant })
    }

    /// The namespace of the client that was granted the lock.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The lock's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Above the number of every earlier grant of this name. Numbers are not consecutive.
    pub fn number(&self) -> i64 {
        self.number
    }

    /// The grant's random identity.
    pub fn grant(&self) -> GrantId {
        self.grant
    }
}

/// Lets one token stand wherever several may.
impl AsRef<[Token]> for Token {
    fn as_ref(&self) -> &[Token] {
        std::slice::from_ref(self)
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, name, number, grant } = self;
        write!(f, "{FORMAT}.{namespace}.{number}.{grant}.{}", hex::encode(name.as_bytes()))
    }
}

/// White space around the line is ignored.
impl FromStr for Token {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let parts: Vec<_> = line.trim().splitn(6, '.').collect();
        let [FORMAT, namespace, number, grant, name] = parts[..] else {
            return Err(Error::invalid(format!(
                "not a fencing token: expected five parts joined by dots, starting with `{FORMAT}`"
            )));
        };
        let name = hex::decode(name).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let name = name.ok_or_else(|| Error::invalid("the token's lock name is damaged"))?;
        Self::new(namespace.parse()?, name.parse()?, parse_number(number)?, grant.parse()?)
    }
}

fn parse_number(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Error::invalid("a token's number is an integer from 1 to 2^63 - 1"))
}

#[derive(Serialize, Deserialize)]
struct Fields {
    namespace: Namespace,
    name: Name,
    number: String,
    grant: String,
}

impl From<Token> for Fields {
    fn from(Token { namespace, name, number, grant }: Token) -> Self {
        Self { namespace, name, number: number.to_string(), grant: grant.to_string() }
    }
}

impl TryFrom<Fields> for Token {
    type Error = Error;

    fn try_from(Fields { namespace, name, number, grant }: Fields) -> Result<Self> {
        Self::new(namespace, name, parse_number(&number)?, grant.parse()?)
    }
}
