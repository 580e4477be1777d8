//! The locks that a recipe is made of.
//!
//! Each is named by the recipe's name, U+001F and a tag. The calls that take plain locks refuse
//! such a name. This is a stored format, and the digit in a tag is its version.

use std::fmt;

use crate::{Error, Name, Result, RwLock, Semaphore};

pub(crate) const MARK: char = '\u{1f}';

/// The longest name of a recipe, in bytes. It leaves room for any tag.
const MAX_LEN: usize = 240;

/// What a name is in use as. Under one name, the kinds know nothing of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// A plain lock, or an [`Election`](crate::Election).
    Lock,
    /// A [`Semaphore`].
    Semaphore,
    /// A [`RwLock`].
    RwLock,
}

/// What a grant is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Role {
    /// A plain lock, or the lead of an election.
    Sole,
    /// One permit of a semaphore. They count from 0.
    Permit(usize),
    /// Reading, beside other readers.
    Reader,
    /// Writing, alone.
    Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// Where a semaphore's callers stand in line.
    PermitLine,
    Permit(usize),
    /// Where readers and writers stand in line.
    RwLine,
    /// A writer's alone. It sorts before the seats, so a writer has it while it waits for them.
    Exclusive,
    /// A reader has one, and a writer all.
    Seat(usize),
}

impl Part {
    /// The recipe's name and the part, if `name` is that of a part.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (base, tag) = name.rsplit_once(MARK)?;
        let index = |digits: &str, width, count| {
            let is_plain = digits.len() == width && digits.bytes().all(|it| it.is_ascii_digit());
            digits.parse().ok().filter(|index| is_plain && *index < count)
        };
        let part = match tag.split_once(':')? {
            ("sem1", "line") => Self::PermitLine,
            ("sem1", digits) => Self::Permit(index(digits, 3, Semaphore::MAX_PERMITS)?),
            ("rw1", "line") => Self::RwLine,
            ("rw1", "exclusive") => Self::Exclusive,
            ("rw1", seat) => Self::Seat(index(seat.strip_prefix("seat")?, 2, RwLock::MAX_READERS)?),
            _ => return None,
        };
        (1..=MAX_LEN).contains(&base.len()).then_some((base, part))
    }

    /// Fails for the name of a part.
    pub fn refuse(name: &str) -> Result<()> {
        let Some((base, part)) = Self::split(name) else { return Ok(()) };
        let kind = part.kind();
        Err(Error::invalid(format!("the name {name:?} is kept for a part of the {kind} {base:?}")))
    }

    pub fn of(name: &Name) -> Option<Self> {
        Self::split(name).map(|(_, part)| part)
    }

    /// The name of this part of the recipe `base`.
    pub fn name(self, base: &Name) -> Result<Name> {
        if base.len() > MAX_LEN {
            let (kind, len) = (self.kind(), base.len());
            let message = format!("the name of a {kind} is at most {MAX_LEN} bytes, not {len}");
            return Err(Error::invalid(message));
        }
        Name::new(&match self {
            Self::PermitLine => format!("{base}{MARK}sem1:line"),
            Self::Permit(index) => format!("{base}{MARK}sem1:{index:03}"),
            Self::RwLine => format!("{base}{MARK}rw1:line"),
            Self::Exclusive => format!("{base}{MARK}rw1:exclusive"),
            Self::Seat(index) => format!("{base}{MARK}rw1:seat{index:02}"),
        })
    }

    /// The names of all the parts that `base` can have. A server that keeps its names in no order
    /// is asked for each, or it would have to go through the namespace.
    #[cfg(any(feature = "redis", feature = "zookeeper"))]
    pub fn all(base: &Name) -> Vec<Name> {
        let lines = [Self::PermitLine, Self::RwLine].into_iter();
        lines.filter_map(|line| line.name(base).ok()).chain(base.parts()).collect()
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::PermitLine | Self::Permit(_) => Kind::Semaphore,
            Self::RwLine | Self::Exclusive | Self::Seat(_) => Kind::RwLock,
        }
    }

    pub fn is_line(self) -> bool {
        matches!(self, Self::PermitLine | Self::RwLine)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PermitLine | Self::RwLine => write!(f, "{}", self.kind()),
            Self::Permit(index) => write!(f, "permit {index}"),
            Self::Exclusive => f.write_str("writer"),
            Self::Seat(index) => write!(f, "reader's seat {index}"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lock => "lock",
            Self::Semaphore => "semaphore",
            Self::RwLock => "read-write lock",
        })
    }
}

impl Name {
    /// The name as its user gave it. That is all of it, except in a token of a semaphore or a
    /// read-write lock, whose name ends in a tag.
    pub fn base(&self) -> &str {
        Part::split(self).map_or(self, |(base, _)| base)
    }

    /// What a token of this name is a grant of.
    pub fn kind(&self) -> Kind {
        Part::of(self).map_or(Kind::Lock, Part::kind)
    }

    /// What a token of this name is good for. A writer's first token is of [`Role::Writer`], and
    /// the others are those of all the readers that it keeps out.
    pub fn role(&self) -> Role {
        match Part::of(self) {
            Some(Part::Permit(index)) => Role::Permit(index),
            Some(Part::Seat(_)) => Role::Reader,
            Some(Part::Exclusive) => Role::Writer,
            _ => Role::Sole,
        }
    }

    /// The names of all tokens that a semaphore or a read-write lock of this name can issue, in
    /// byte order.
    pub fn parts(&self) -> Vec<Name> {
        let seats = (0..RwLock::MAX_READERS).map(Part::Seat);
        let permits = (0..Semaphore::MAX_PERMITS).map(Part::Permit);
        let parts = [Part::Exclusive].into_iter().chain(seats).chain(permits);
        parts.filter_map(|part| part.name(self).ok()).collect()
    }

    /// Checks a name that a user has picked.
    pub(crate) fn picked(name: &str) -> Result<Self> {
        Part::refuse(name)?;
        Self::new(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_the_longest_name_reads_back_and_is_refused_as_a_plain_name() {
        let base = Name::new(&"\u{1f}".repeat(MAX_LEN)).unwrap();
        let parts = base.parts();
        assert_eq!(parts.len(), 1 + RwLock::MAX_READERS + Semaphore::MAX_PERMITS);
        assert!(parts.is_sorted());
        let lines = [Part::PermitLine, Part::RwLine].map(|line| line.name(&base).unwrap());
        for name in parts.iter().chain(&lines) {
            assert_eq!(name.base(), base.as_str());
            assert_eq!(Part::of(name).unwrap().name(&base).unwrap(), *name);
            assert!(Name::picked(name).is_err());
        }
    }

    #[test]
    fn a_name_that_only_resembles_a_part_is_plain() {
        for tag in ["", "sem1:1", "sem1:+01", "sem1:256", "sem2:001", "rw1:seat32", "rw1:line "] {
            assert!(Name::picked(&format!("a{MARK}{tag}")).is_ok(), "{tag}");
        }
        assert!(Name::picked("\u{1f}sem1:line").is_ok());
    }
}
