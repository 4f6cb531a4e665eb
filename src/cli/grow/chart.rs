//! Draws usage and size over time.

use clap::builder::styling::{AnsiColor, Style};

use super::moment;
use crate::{
    cli::report::Page,
    model::{capacity, growth::replay::Demand, size},
};

const HEIGHT: usize = 14;
/// The labels of the vertical axis take this many columns.
const MARGIN: usize = 12;
const USUAL_WIDTH: usize = 80;
const EIGHTHS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// The most that was used, and the largest size, within one column's time.
#[derive(Clone, Copy)]
struct Column {
    used: u64,
    size: u64,
    was_full: bool,
}

pub(super) fn draw(page: &mut Page, rows: &[Demand], sizes_gib: &[u32]) {
    let (Some(first), Some(last)) = (rows.first(), rows.last()) else { return };
    let width = page.width().unwrap_or(USUAL_WIDTH).saturating_sub(MARGIN + 1).max(20);
    let mut found = vec![None::<Column>; width];
    for (row, size_gib) in rows.iter().zip(sizes_gib) {
        let index = (row.time - first.time) as usize * width / (last.time - first.time + 1) as usize;
        let size = capacity::bytes(*size_gib);
        let column = found[index].get_or_insert(Column { used: 0, size, was_full: false });
        *column =
            Column { used: column.used.max(row.bytes), size, was_full: column.was_full || row.bytes > size };
    }
    let repeat_last = |last: &mut Option<Column>, column: Option<Column>| {
        *last = column.or(*last);
        *last
    };
    let columns: Vec<_> = found.into_iter().scan(None, repeat_last).collect();
    let top = columns.iter().map(|column| column.used.max(column.size)).max().unwrap_or(1) as f64;
    for level in (0..HEIGHT).rev() {
        let label = match level + 1 {
            lines if lines.is_multiple_of(HEIGHT / 2) => {
                size::shown((top * lines as f64 / HEIGHT as f64) as u64)
            }
            _ => String::new(),
        };
        let cells: String = columns.iter().map(|column| cell(page, *column, top, level)).collect();
        page.line(&format!("{label:>0$} │{cells}", MARGIN - 2));
    }
    page.line(&format!("{:>1$} └{2}", 0, MARGIN - 2, "─".repeat(width)));
    let (start, end) = (moment(first.time), moment(last.time));
    page.line(&format!("{:MARGIN$}{start} {end:>1$}", "", width.saturating_sub(start.len() + 1)));
    page.line(&format!("{:MARGIN$}█ used   ░ free   ▒ more than the volume could hold", ""));
}

fn cell(page: &Page, column: Column, top: f64, level: usize) -> String {
    // How much of this line's height a value reaches.
    let reach = |bytes: u64| (bytes as f64 / top * HEIGHT as f64 - level as f64).clamp(0.0, 1.0);
    let (used, size) = (reach(column.used), reach(column.size));
    let is_top_of_use = used > 0.0 && column.used as f64 / top * HEIGHT as f64 <= (level + 1) as f64;
    if column.was_full && (used > size || is_top_of_use) {
        page.paint(AnsiColor::Red.on_default(), "▒")
    } else if size >= 0.5 && used < 0.5 {
        page.paint(Style::new().dimmed(), "░")
    } else {
        page.paint(AnsiColor::Cyan.on_default(), EIGHTHS[(used * 8.0).round() as usize])
    }
}
