//! Markdown tables that also read well in a terminal.

use std::ops::Range;

/// The first row is the heading. The `numeric` columns are aligned to the right.
pub fn table(rows: &[Vec<String>], numeric: Range<usize>) -> String {
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width_of).collect();
    let line = |cell: &dyn Fn(usize, usize, bool) -> String| {
        let columns = widths.iter().enumerate();
        let cells = columns.map(|(column, &width)| cell(column, width, numeric.contains(&column)));
        format!("|{}|\n", cells.collect::<Vec<_>>().join("|"))
    };
    let mut text = String::new();
    for (index, row) in rows.iter().enumerate() {
        text += &line(&|column, width, right| match right {
            true => format!(" {:>width$} ", row[column]),
            false => format!(" {:width$} ", row[column]),
        });
        if index == 0 {
            text += &line(&|_, width, right| "-".repeat(width + 1) + if right { ":" } else { "-" });
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up() {
        let rows = [["Test", "Time"], ["a", "10 µs"]].map(|row| row.map(String::from).to_vec());
        let expected = "| Test |  Time |\n|------|------:|\n| a    | 10 µs |\n";
        assert_eq!(super::table(&rows, 1..2), expected);
    }
}
