//! The SVG of a run's curves: a panel for each metric, and in it a line for each split.

use std::collections::BTreeMap;
use std::fmt;

use super::log::{Row, Split};
use super::metrics::brief;

/// About one for each pixel of a panel's width.
const MOST_POINTS: usize = 512;
const PANEL: (usize, usize) = (720, 260);
/// The edges of the plot in a panel.
const LEFT: f64 = 80.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = 220.0;

/// Displays as an SVG document. Its size is bounded however long the run is.
#[derive(Default)]
pub(super) struct Curves {
    panels: Vec<(String, BTreeMap<Split, Line>)>,
    places: BTreeMap<String, usize>,
    last_step: u64,
}

impl Curves {
    pub fn add(&mut self, row: &Row) {
        if !row.value.is_finite() {
            return;
        }
        let place = *self.places.entry(row.metric.to_string()).or_insert_with(|| {
            self.panels.push((row.metric.to_string(), BTreeMap::new()));
            self.panels.len() - 1
        });
        self.panels[place].1.entry(row.split).or_default().add(row.step as f64, row.value.into());
        self.last_step = self.last_step.max(row.step);
    }

    fn panel(&self, f: &mut fmt::Formatter<'_>, name: &str, lines: &BTreeMap<Split, Line>) -> fmt::Result {
        let values = || lines.values().flat_map(Line::points).map(|(_, value)| value);
        let (low, high) =
            (values().fold(f64::INFINITY, f64::min), values().fold(f64::NEG_INFINITY, f64::max));
        let margin = if low == high { low.abs().max(1.0) / 2.0 } else { 0.0 };
        let (low, high, steps) = (low - margin, high + margin, self.last_step.max(1) as f64);
        let x = |step: f64| LEFT + (RIGHT - LEFT) * step / steps;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low);

        writeln!(f, r#"<text x="{LEFT}" y="26" font-weight="bold">{}</text>"#, escaped(name))?;
        for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
            let (value, step) = (low + (high - low) * share, (steps * share).round());
            let (x, y) = (x(step), y(value));
            writeln!(f, r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##)?;
            writeln!(
                f,
                r#"<text x="{LEFT}" y="{y:.1}" dx="-8" dy="4" text-anchor="end">{}</text>"#,
                brief(value)
            )?;
            writeln!(f, r#"<text x="{x:.1}" y="{BOTTOM}" dy="18" text-anchor="middle">{step}</text>"#)?;
        }
        writeln!(f, r#"<text x="{}" y="{BOTTOM}" dy="34" text-anchor="middle">step</text>"#, x(steps / 2.0))?;
        for (split, line) in lines {
            let (color, legend) = match split {
                Split::Train => ("#0072b2", RIGHT - 80.0),
                Split::Validation => ("#d55e00", RIGHT),
            };
            writeln!(
                f,
                r#"<text x="{legend}" y="26" text-anchor="end" fill="{color}">{}</text>"#,
                split.name()
            )?;
            let points: Vec<_> =
                line.points().map(|(step, value)| format!("{:.1},{:.1}", x(step), y(value))).collect();
            writeln!(
                f,
                r#"<polyline points="{}" fill="none" stroke="{color}" stroke-width="1.5"/>"#,
                points.join(" ")
            )?;
            // A line of one point would not show.
            if let Some((step, value)) = line.points().last() {
                writeln!(f, r#"<circle cx="{:.1}" cy="{:.1}" r="3" fill="{color}"/>"#, x(step), y(value))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Curves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (width, height) = (PANEL.0, PANEL.1 * self.panels.len().max(1));
        write!(f, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" "#)?;
        writeln!(f, r#"viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#)?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        for (index, (name, lines)) in self.panels.iter().enumerate() {
            writeln!(f, r#"<g transform="translate(0 {})">"#, index * PANEL.1)?;
            self.panel(f, name, lines)?;
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}

/// Values in order, averaged in runs that double in length whenever there are too many.
#[derive(Default)]
struct Line {
    /// The sum of the steps, the sum of the values and the count of each run.
    runs: Vec<[f64; 3]>,
    doublings: i32,
}

impl Line {
    fn add(&mut self, step: f64, value: f64) {
        let join = |a: [f64; 3], b: [f64; 3]| [0, 1, 2].map(|index| a[index] + b[index]);
        let point = [step, value, 1.0];
        if let Some(last) = self.runs.last_mut().filter(|last| last[2] < 2f64.powi(self.doublings)) {
            *last = join(*last, point);
            return;
        }
        if self.runs.len() == MOST_POINTS {
            self.runs = self.runs.chunks_exact(2).map(|pair| join(pair[0], pair[1])).collect();
            self.doublings += 1;
        }
        self.runs.push(point);
    }

    fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.runs.iter().map(|[steps, values, count]| (steps / count, values / count))
    }
}

/// `text` as the content of an XML element. XML has no way to write most control characters.
fn escaped(text: &str) -> String {
    let is_unwritable =
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_unwritable, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_keeps_its_course_in_few_points() {
        let mut line = Line::default();
        (1..=100_000).for_each(|step| line.add(step.into(), f64::from(2 * step)));
        assert!((MOST_POINTS / 2..=MOST_POINTS).contains(&line.runs.len()));
        assert!(line.points().all(|(step, value)| value == 2.0 * step));
        assert_eq!(line.runs.iter().map(|run| run[2]).sum::<f64>(), 100_000.0);
    }
}
