use std::fmt;

/// One way in which a run broke a promise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum Violation {
    /// More was sold or debited than there was.
    Overdrawn { name: String, by: i128 },
    /// The stored quantity is not what its entries add up to: an update was lost.
    NotConserved { name: String, entries: i128, stored: i64 },
    /// A holder committed after its successor.
    OutOfOrder { name: String, earlier: i64, later: i64 },
    /// A holder committed on a new primary, under a claim that it had made on the old one.
    CarriedOn { name: String, token: i64 },
    /// An acknowledged write is not in the store.
    Missing { operation: String },
    /// A write is in the store more than once.
    Repeated { operation: String },
    /// A write is in the store in part, or with other amounts.
    Torn { operation: String },
    /// A refused write is in the store.
    RefusedButStored { operation: String },
    /// The store has a write that no client asked for.
    Unrequested { operation: String },
    /// The system did not recover once the faults had stopped.
    NoProgress { probes: usize, failed: usize },
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overdrawn { name, by } => write!(f, "{name} went {by} below zero"),
            Self::NotConserved { name, entries, stored } => {
                write!(f, "{name} stands at {stored}, but its entries leave {entries}")
            }
            Self::OutOfOrder { name, earlier, later } => {
                write!(f, "{name} was written under token {later} after token {earlier}")
            }
            Self::CarriedOn { name, token } => {
                write!(f, "{name} was written under token {token}, claimed before a failover")
            }
            Self::Missing { operation } => write!(f, "{operation} was acknowledged and is missing"),
            Self::Repeated { operation } => write!(f, "{operation} is stored more than once"),
            Self::Torn { operation } => write!(f, "{operation} is not stored as it was asked"),
            Self::RefusedButStored { operation } => {
                write!(f, "{operation} was refused and is stored")
            }
            Self::Unrequested { operation } => {
                write!(f, "{operation} is stored and was never asked for")
            }
            Self::NoProgress { probes, failed } => {
                write!(f, "{failed} of {probes} operations failed after the faults had stopped")
            }
        }
    }
}
