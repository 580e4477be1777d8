//! Values that are checked once, on the way in.

use std::fmt;
use std::str::FromStr;

use fenced_store::{Error, Result};
use serde::de::{self, Deserializer, Visitor};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// The largest quantity or sum of money, 2^53 - 1, which every JSON parser reads exactly.
pub const MAX_NUMBER: i64 = (1 << 53) - 1;

/// A SKU, or the id of an account or order: 1 to 200 bytes of UTF-8 without control characters,
/// compared as bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(min_length = 1, max_length = 200, pattern = r"^[^\x00-\x1f\x7f-\x9f]+$")]
pub struct Id(String);

impl Id {
    /// A new id. Later ones sort higher, so the indexes that hold them grow at one end.
    pub fn generate() -> Self {
        Self(Uuid::now_v7().to_string())
    }
}

impl TryFrom<String> for Id {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if !(1..=200).contains(&text.len()) {
            return Err(Error::invalid(format!("a name is 1 to 200 bytes, not {}", text.len())));
        }
        if text.contains(char::is_control) {
            return Err(Error::invalid("a name cannot contain control characters"));
        }
        Ok(Self(text))
    }
}

/// An idempotency key: 1 to 255 printable ASCII characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Key(String);

impl Key {
    /// A key for a request that came without one.
    pub fn generate() -> Self {
        Self(Id::generate().0)
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        match (1..=255).contains(&text.len()) && text.bytes().all(|b| matches!(b, b' '..=b'~')) {
            true => Ok(Self(text)),
            false => Err(Error::invalid("a key is 1 to 255 printable ASCII characters")),
        }
    }
}

macro_rules! text {
    ($($type:ty),*) => {$(
        impl $type {
            /// The text itself.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

text!(Id, Key);

/// A whole number from `MIN` to [`MAX_NUMBER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Whole<const MIN: i64>(i64);

/// A quantity or a sum to move, which is at least 1.
pub type Amount = Whole<1>;

/// A stock or a balance to start from, which may be 0.
pub type Level = Whole<0>;

impl<const MIN: i64> Whole<MIN> {
    /// The number itself.
    pub fn get(self) -> i64 {
        self.0
    }

    /// Reads a count of items, for which `5.0` can mean nothing but 5.
    pub(crate) fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_i64(WholeVisitor { money: false })
    }
}

impl<const MIN: i64> TryFrom<i64> for Whole<MIN> {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        match (MIN..=MAX_NUMBER).contains(&number) {
            true => Ok(Self(number)),
            false => Err(Error::invalid(format!("{number} is not from {MIN} to {MAX_NUMBER}"))),
        }
    }
}

impl<'de, const MIN: i64> Deserialize<'de> for Whole<MIN> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_i64(WholeVisitor { money: true })
    }
}

/// For money it refuses `5.00` along with `5.25`: whoever writes it may not mean minor units.
struct WholeVisitor<const MIN: i64> {
    money: bool,
}

impl<const MIN: i64> Visitor<'_> for WholeVisitor<MIN> {
    type Value = Whole<MIN>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a whole number from {MIN} to {MAX_NUMBER}, with no quotes")?;
        if self.money {
            f.write_str(" or decimal point, as money is in minor units")
        } else {
            Ok(())
        }
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
        match !self.money && number.fract() == 0.0 && number.abs() <= MAX_NUMBER as f64 {
            true => self.visit_i64(number as i64),
            false => Err(E::invalid_value(de::Unexpected::Float(number), &self)),
        }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        number.try_into().map_err(|_| E::invalid_value(de::Unexpected::Signed(number), &self))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        match i64::try_from(number) {
            Ok(number) => self.visit_i64(number),
            Err(_) => Err(E::invalid_value(de::Unexpected::Unsigned(number), &self)),
        }
    }
}
