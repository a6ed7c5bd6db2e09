//! Lays a table out as monospace text, since Telegram's HTML has no tables.

use pulldown_cmark::Alignment;

use super::unicode::width;

/// A wider cell overflows its column rather than have every other row padded to match.
const MAX_COLUMN_WIDTH: usize = 40;

/// The first of `rows` is the header.
pub fn lay_out(rows: &[Vec<String>], alignments: &[Alignment]) -> String {
    let mut widths = vec![1; alignments.len()];
    for row in rows {
        for (column, cell) in widths.iter_mut().zip(row.iter().map(|cell| width(cell))) {
            if cell <= MAX_COLUMN_WIDTH {
                *column = cell.max(*column);
            }
        }
    }
    let mut lines: Vec<_> = rows.iter().map(|row| line(row, &widths, alignments)).collect();
    let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
    lines.insert(1, rule.join("-+-"));
    lines.join("\n")
}

fn line(row: &[String], widths: &[usize], alignments: &[Alignment]) -> String {
    let filled = row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let cells = row[..filled].iter().zip(widths).zip(alignments).map(|((cell, column), alignment)| {
        let spare = column.saturating_sub(width(cell));
        let left = match alignment {
            Alignment::None | Alignment::Left => 0,
            Alignment::Center => spare / 2,
            Alignment::Right => spare,
        };
        format!("{}{cell}{}", " ".repeat(left), " ".repeat(spare - left))
    });
    cells.collect::<Vec<_>>().join(" | ").trim_end().to_owned()
}
