//! Tables, as text or as CSV.

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Borders,
    Plain,
    Csv,
}

/// Cells are aligned to the right, except in the columns of text.
#[derive(Default)]
pub struct Table {
    /// An empty row is a rule.
    rows: Vec<Vec<String>>,
    text_columns: &'static [usize],
}

/// A field that a spreadsheet reads as it is, and never as a formula.
pub fn csv_field(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let text = if is_formula {
        format!("'{text}")
    } else {
        text.to_owned()
    };
    // A spreadsheet may also split at a semicolon or a tab, and find a formula after it.
    match text.contains([',', ';', '\t', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}

impl Table {
    pub fn with_text_in(text_columns: &'static [usize]) -> Self {
        Self {
            rows: Vec::new(),
            text_columns,
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl ToString>) {
        self.rows
            .push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }

    pub fn rule(&mut self) {
        self.rows.push(Vec::new());
    }

    pub fn render(&self, style: Style) -> String {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = |column: usize| {
            self.rows
                .iter()
                .filter_map(|row| Some(row.get(column)?.chars().count()))
                .max()
        };
        let widths = Vec::from_iter((0..columns).filter_map(width));
        let rule = |joint| {
            Vec::from_iter(widths.iter().map(|width| "-".repeat(width + 2))).join(joint) + "\n"
        };
        let cell = |row: &[String], column: usize| {
            let (text, width) = (row.get(column).map_or("", String::as_str), widths[column]);
            match style {
                Style::Csv => csv_field(text.trim()),
                _ if self.text_columns.contains(&column) => format!(" {text:<width$} "),
                _ => format!(" {text:>width$} "),
            }
        };
        let separator = match style {
            Style::Borders => "│",
            Style::Plain => " ",
            Style::Csv => ",",
        };
        let mut body = String::new();
        for row in &self.rows {
            if !row.is_empty() {
                body += Vec::from_iter((0..columns).map(|column| cell(row, column)))
                    .join(separator)
                    .trim_end();
                body.push('\n');
            } else if style == Style::Borders {
                body += &rule("┼");
            }
        }
        match style {
            Style::Borders => rule("┬") + &body + &rule("┴"),
            _ => body,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_three_styles() {
        let mut table = Table::with_text_in(&[1]);
        table.row(["10", "=a,\"b\""]);
        table.rule();
        table.row(["-1.5"]);
        let borders =
            "------┬--------\n   10 │ =a,\"b\"\n------┼--------\n -1.5 │\n------┴--------\n";
        assert_eq!(table.render(Style::Borders), borders);
        assert_eq!(table.render(Style::Plain), "   10   =a,\"b\"\n -1.5\n");
        assert_eq!(table.render(Style::Csv), "10,\"'=a,\"\"b\"\"\"\n-1.5,\n");
    }
}
