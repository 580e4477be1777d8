/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// As it should be.
    Ok,
    /// It works, but a fault would cost more than it has to.
    Warning,
    /// A promise does not hold until this is mended.
    Problem,
}

/// The result of one health check.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was checked, such as `durability`.
    pub topic: &'static str,
    /// What was found.
    pub detail: String,
    /// How to mend it, unless it is fine.
    pub remedy: Option<String>,
}

impl Finding {
    /// A check that passed.
    pub fn ok(topic: &'static str, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Ok, topic, detail: detail.into(), remedy: None }
    }

    /// A finding of [`Severity::Warning`].
    pub fn warning(topic: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, remedy: Some(fix.into()), ..Self::ok(topic, detail) }
    }

    /// A finding of [`Severity::Problem`].
    pub fn problem(topic: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, ..Self::warning(topic, detail, fix) }
    }
}
