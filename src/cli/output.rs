//! What commands print and write.

use std::{
    fmt,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::domain::text;

static IS_READER_GONE: AtomicBool = AtomicBool::new(false);

/// Prints as `println!` does, but a reader that has gone, such as `head`, changes neither the work
/// nor the exit status.
macro_rules! say {
    () => { $crate::cli::output::print_line(format_args!("")) };
    ($($format:tt)+) => { $crate::cli::output::print_line(format_args!($($format)+)) };
}
pub(super) use say;

/// Blanks out control characters, so that text from outside cannot steer the terminal.
pub fn print_line(line: fmt::Arguments<'_>) {
    let lines: Vec<_> = line.to_string().split('\n').map(text::printable).collect();
    if writeln!(io::stdout(), "{}", lines.join("\n")).is_err() {
        IS_READER_GONE.store(true, Ordering::Relaxed);
    }
}

pub fn has_reader() -> bool {
    !IS_READER_GONE.load(Ordering::Relaxed)
}

/// Serde escapes only the ASCII control characters, so this function escapes the others.
pub fn json(value: &impl Serialize) {
    let json = serde_json::to_string_pretty(value).expect("views are plain data");
    let escaped: String = json.chars().map(escape_if_unprintable).collect();
    say!("{escaped}");
}

fn escape_if_unprintable(c: char) -> String {
    const DELETE: char = '\x7f';
    if (c.is_ascii() && c != DELETE) || text::is_printable(c) {
        c.to_string()
    } else {
        format!("\\u{:04x}", u32::from(c))
    }
}

/// A heading that begins with `>` aligns its column to the right, for numbers.
pub fn table<const N: usize>(
    indent: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(headings.map(|heading| heading.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.map(|cell| text::printable(&cell)));
    }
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
