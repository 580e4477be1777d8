//! Rows as text. The columns have fixed widths, so that each row is printed as soon as it is known.

use std::fmt;

use super::{Goal, Row, Verdict};

pub fn heading() -> String {
    line([
        "workload", "back end", "ours", "", "theirs", "", "unit", "p99 ms", "theirs", "ratio",
        "goal", "", "peer",
    ])
}

pub fn label(workload: &str, instances: usize) -> String {
    if instances > 1 { format!("{workload} ×{instances}") } else { workload.into() }
}

pub fn summary(rows: &[Row]) -> String {
    let met = |targets: bool| {
        let judged = rows.iter().filter(|row| row.target().is_some() == targets);
        let verdicts: Vec<_> = judged.filter_map(|row| row.verdict).collect();
        let met = verdicts.iter().filter(|verdict| **verdict == Verdict::Met).count();
        format!("{met} of {}", verdicts.len())
    };
    format!("Met {} targets and {} other goals.", met(true), met(false))
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let goal = self.goal.map_or(String::new(), |goal| match goal {
            Goal::Target(least) | Goal::AtLeast(least) => format!(">= {least}"),
            Goal::AtMost(most) => format!("<= {most}"),
        });
        let verdict = self.verdict.map_or("", |verdict| match verdict {
            Verdict::Met => "met",
            Verdict::Missed => "MISSED",
            Verdict::MissedP99 => "P99 WORSE",
            Verdict::MissedShare => "UNEVEN",
        });
        let p99 = |ms: Option<f64>| ms.map_or(String::new(), |ms| format!("{ms:.2}"));
        f.write_str(&line([
            &self.label(),
            &self.backend,
            &format!("{:.0}", self.ours),
            &spread(self.ours, self.ours_range),
            &format!("{:.0}", self.theirs),
            &spread(self.theirs, self.theirs_range),
            &self.unit,
            &p99(self.ours_p99_ms),
            &p99(self.theirs_p99_ms),
            &format!("{:.2}", self.ratio),
            &goal,
            verdict,
            &self.peer,
        ]))?;
        if !self.shares.is_empty() {
            let shares = self.shares.iter().map(|share| format!("{:.0}%", 100.0 * share));
            write!(f, "\n  the instances took {}", shares.collect::<Vec<_>>().join(", "))?;
        }
        if !self.note.is_empty() {
            write!(f, "\n  {}", self.note)?;
        }
        Ok(())
    }
}

/// Half the distance from the lowest round to the highest, as a part of the median.
fn spread(median: f64, range: Option<[f64; 2]>) -> String {
    range.map_or(String::new(), |[low, high]| format!("±{:.0}%", 50.0 * (high - low) / median))
}

fn line(cells: [&str; 13]) -> String {
    /// Negative for a column that is aligned to the right.
    const WIDTHS: [isize; 13] = [18, 9, -7, 5, -7, 5, 11, -8, -8, -7, 8, 9, 0];
    let pad = |(cell, width): (&str, isize)| match (width < 0, width.unsigned_abs()) {
        (true, width) => format!("{cell:>width$}"),
        (false, width) => format!("{cell:<width$}"),
    };
    cells.into_iter().zip(WIDTHS).map(pad).collect::<Vec<_>>().join(" ")
}
