//! Draws ranks against time. Each column of pixels shows how its share of the time was spent, so the
//! picture is as large for a million calls as for a thousand.

use std::io::{self, Write};

use allfold::__status::Printable;

use super::job::{Job, Row};
use super::summary::{Summary, share};
use super::waits::{Wait, Waits};

/// The most ranks that are drawn. They are those that are most to blame.
const MAX_ROWS: usize = 128;
const COLUMNS: usize = 680;
const LEFT: usize = 150;
const TOP: usize = 76;
const BAR: usize = 12;
const PITCH: usize = BAR + 4;
/// Where the bars of blame start, and their greatest length.
const BLAME: (usize, usize) = (LEFT + COLUMNS + 16, 80);
const WIDTH: usize = BLAME.0 + BLAME.1 + 54;

const OUTSIDE: &str = "#e8e8e8";
const IN_CALL: &str = "#2b6cb0";
const WAITING: &str = "#f2a541";
const LATE: &str = "#c53030";

/// Text that stays text.
fn escape(text: &str) -> String {
    Printable(text).to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn rectangle(
    out: &mut impl Write,
    [x, y, width, height]: [usize; 4],
    fill: &str,
) -> io::Result<()> {
    writeln!(out, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}"/>"#)
}

fn text(out: &mut impl Write, (x, y): (usize, usize), style: &str, text: &str) -> io::Result<()> {
    writeln!(out, r#"<text x="{x}" y="{y}"{style}>{}</text>"#, escape(text))
}

pub fn write(out: &mut impl Write, job: &Job, waits: &Waits, summary: &Summary) -> io::Result<()> {
    let mut rows = summary.ranking();
    rows.truncate(MAX_ROWS);
    rows.sort_unstable();
    let (end, bottom) = (job.end().max(1), TOP + rows.len() * PITCH);
    let height = bottom + 30;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="11" shape-rendering="crispEdges">"#
    )?;
    rectangle(out, [0, 0, WIDTH, height], "white")?;
    text(out, (12, 24), r#" font-size="14" font-weight="bold""#, &summary.verdict())?;
    let keys = [
        (OUTSIDE, "outside calls"),
        (WAITING, "waiting for a late rank"),
        (IN_CALL, "the rest of a call"),
    ];
    for (x, (fill, meaning)) in [LEFT, LEFT + 120, LEFT + 290].into_iter().zip(keys) {
        rectangle(out, [x, 46, BAR, BAR], fill)?;
        text(out, (x + BAR + 5, 56), "", meaning)?;
    }
    text(out, (BLAME.0, 56), "", "share of the blame")?;
    if rows.len() < job.rows.len() {
        text(out, (12, 56), "", &format!("{} of {} ranks", rows.len(), job.rows.len()))?;
    }
    let (straggler, waited) = (summary.straggler(), summary.waited());
    for (y, &index) in (TOP..).step_by(PITCH).zip(&rows) {
        let (row, blame) = (&job.rows[index], summary.rows[index].blame);
        let emphasis = format!(r#" font-weight="bold" fill="{LATE}""#);
        let style = if straggler == Some(index) { &emphasis } else { "" };
        let host: String =
            row.trace.process.host.chars().take_while(|&it| it != '.').take(12).collect();
        writeln!(out, "<g><title>{}</title>", escape(&row.name()))?;
        text(out, (12, y + 10), style, &format!("rank {} ({host})", row.rank))?;
        draw_row(out, y, row, &waits[index], end)?;
        let length = (BLAME.1 as u128 * blame / waited.max(1)) as usize;
        if length > 0 {
            rectangle(out, [BLAME.0, y, length, BAR], LATE)?;
            text(out, (BLAME.0 + length + 4, y + 10), style, &share(blame, waited))?;
        }
        writeln!(out, "</g>")?;
    }
    draw_axis(out, bottom, end)?;
    writeln!(out, "</svg>")
}

/// How many pixels of each column's height these spans of time fill. They may overlap.
fn heights(spans: impl Iterator<Item = (u64, u64)>, end: u64) -> Vec<usize> {
    let mut spans: Vec<_> = spans.collect();
    spans.sort_unstable();
    let (mut filled, mut covered) = (vec![0.0; COLUMNS], 0.0_f64);
    let column = |time| time as f64 / end as f64 * COLUMNS as f64;
    for (from, until) in spans {
        let (from, until) = (column(from).max(covered), column(until));
        for (at, filled) in
            filled.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize)
        {
            *filled += (until.min(at as f64 + 1.0) - from.max(at as f64)).max(0.0);
        }
        covered = covered.max(until);
    }
    filled.iter().map(|share| (share * BAR as f64).round() as usize).collect()
}

fn draw_row(
    out: &mut impl Write,
    y: usize,
    row: &Row,
    waits: &[Option<Wait>],
    end: u64,
) -> io::Result<()> {
    rectangle(out, [LEFT, y, COLUMNS, BAR], OUTSIDE)?;
    let in_calls = heights(row.spans(), end);
    let waiting = heights(waits.iter().flatten().map(|wait| (wait.from, wait.until)), end);
    for (heights, fill) in [(in_calls, IN_CALL), (waiting, WAITING)] {
        write!(out, r#"<path fill="{fill}" d="M{LEFT} {}"#, y + BAR)?;
        for run in heights.chunk_by(usize::eq) {
            write!(out, "V{}h{}", y + BAR - run[0], run.len())?;
        }
        writeln!(out, r#"V{}Z"/>"#, y + BAR)?;
    }
    Ok(())
}

fn draw_axis(out: &mut impl Write, y: usize, end: u64) -> io::Result<()> {
    let power = 10_u64.pow((end / 10).max(1).ilog10());
    let step = [1, 2, 5].map(|it| it * power).into_iter().find(|step| end / step < 10);
    let step = step.unwrap_or(10 * power);
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us"), (1, "ns")];
    let (unit, name) = units.into_iter().find(|&(unit, _)| step >= unit).unwrap_or(units[3]);
    rectangle(out, [LEFT, y, COLUMNS, 1], "black")?;
    (0..=end / step).map(|tick| tick * step).try_for_each(|time| {
        let x = LEFT + (time as f64 / end as f64 * COLUMNS as f64) as usize;
        rectangle(out, [x, y, 1, 5], "black")?;
        text(out, (x, y + 18), r#" text-anchor="middle""#, &format!("{} {name}", time / unit))
    })
}
