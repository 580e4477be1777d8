//! The rows with a target, as bars on a logarithmic scale that start from parity with the peer.

use super::{Row, Verdict};

const LEFT: f64 = 370.0;
const RIGHT: f64 = 750.0;
const TOP: f64 = 52.0;
const LINE: f64 = 24.0;
/// Between one workload and the next.
const GAP: f64 = 10.0;

/// An SVG document.
pub fn chart(rows: &[Row]) -> String {
    let mut rows: Vec<_> = rows.iter().filter_map(|row| Some((row, row.target()?))).collect();
    let order: Vec<_> = rows.iter().map(|(row, _)| row.label()).collect();
    rows.sort_by_key(|(row, _)| order.iter().position(|name| *name == row.label()));

    let powers = || rows.iter().flat_map(|(row, target)| [power(row.ratio), power(*target)]);
    let (low, high) = (powers().fold(-1.0, f64::min).floor(), powers().fold(1.0, f64::max).ceil());
    let x = |ratio| LEFT + (power(ratio) - low) / (high - low) * (RIGHT - LEFT);

    let (mut bars, mut y, mut previous) = (Vec::new(), TOP - LINE / 2.0, None);
    for &(row, target) in &rows {
        y += LINE;
        if previous.replace(row.label()) != Some(row.label()) {
            y += GAP;
            bars.push(text("strong", 20.0, y, &row.label()));
        }
        let class = if row.verdict == Some(Verdict::Met) { "met" } else { "missed" };
        let (start, width) = (x(row.ratio.min(1.0)), (x(row.ratio) - x(1.0)).abs().max(2.0));
        let tail = match row.verdict {
            Some(Verdict::MissedP99) => "p99",
            Some(Verdict::MissedShare) => "share",
            _ => "",
        };
        bars.extend([
            text("", 122.0, y, &row.backend),
            text("faint", 200.0, y, &row.peer),
            format!(
                r#"<rect class="{class}" x="{start:.1}" y="{}" width="{width:.1}" height="12"/>"#,
                y - 6.0
            ),
            rule("target", x(target), y - 9.0, y + 9.0),
            text("strong end", 812.0, y, &format!("{:.2}×", row.ratio)),
            text("missed", 820.0, y, tail),
        ]);
    }

    let bottom = y + LINE * 0.75;
    let grid = (low as i32..=high as i32).flat_map(|power| {
        let ratio = 2_f64.powi(power);
        let class = if power == 0 { "parity" } else { "grid" };
        let label = if power < 0 { format!("1/{}", 1.0 / ratio) } else { format!("{ratio}×") };
        [rule(class, x(ratio), TOP, bottom), text("faint middle", x(ratio), bottom + 14.0, &label)]
    });
    include_str!("chart.svg")
        .replace("{height}", &(bottom + 36.0).to_string())
        .replace("{body}", &grid.chain(bars).collect::<Vec<_>>().join("\n"))
}

/// Where a ratio stands on the scale, which ends at 1/256 and 256.
fn power(ratio: f64) -> f64 {
    ratio.log2().clamp(-8.0, 8.0)
}

fn rule(class: &str, x: f64, from: f64, to: f64) -> String {
    format!(r#"<path class="{class}" d="M{x:.1} {from}V{to}"/>"#)
}

fn text(class: &str, x: f64, y: f64, text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text class="{class}" x="{x:.1}" y="{y}">{text}</text>"#)
}
