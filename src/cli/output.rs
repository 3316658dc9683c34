//! What commands print and write.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
};

use comfy_table::{CellAlignment, Table, presets};

use crate::domain::text;

static IS_UNREAD: AtomicBool = AtomicBool::new(false);

/// As `println!`, but a reader that has gone, such as `head`, changes neither the work nor the exit status.
macro_rules! say {
    () => { $crate::cli::output::print_line(format_args!("")) };
    ($($format:tt)+) => { $crate::cli::output::print_line(format_args!($($format)+)) };
}
pub(super) use say;

/// Whatever came from outside cannot steer the terminal.
pub fn print_line(line: std::fmt::Arguments<'_>) {
    let lines: Vec<_> = line.to_string().split('\n').map(text::printable).collect();
    if writeln!(std::io::stdout(), "{}", lines.join("\n")).is_err() {
        IS_UNREAD.store(true, Ordering::Relaxed);
    }
}

pub fn has_reader() -> bool {
    !IS_UNREAD.load(Ordering::Relaxed)
}

/// JSON escapes the oldest control characters by itself, and the rest are escaped here.
pub fn json(value: &impl serde::Serialize) {
    let json = serde_json::to_string_pretty(value).expect("views are plain data");
    let is_safe = |c: char| c.is_ascii() && c != '\x7f' || text::is_printable(c);
    say!(
        "{}",
        json.chars()
            .map(|c| if is_safe(c) {
                c.to_string()
            } else {
                format!("\\u{:04x}", c as u32)
            })
            .collect::<String>()
    );
}

/// A heading that begins with `>` stands over numbers.
pub fn table<const N: usize>(
    indent: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
    table.add_rows(
        rows.into_iter()
            .map(|row| row.map(|cell| text::printable(&cell))),
    );
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    for line in table.lines() {
        say!("{indent}{}", line.trim_end());
    }
}

pub fn or_dash(cell: Option<String>) -> String {
    cell.filter(|cell| !cell.is_empty())
        .unwrap_or_else(|| "-".into())
}
