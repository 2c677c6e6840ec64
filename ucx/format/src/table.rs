//! Tables of text.

/// How a table is drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// In a box of `+`, `-` and `|`, as upstream's tools print it.
    Box,
    /// With lines between the columns, and rules.
    Borders,
    /// The same with spaces, and no rules.
    Plain,
    /// As narrow as it can be, with no rules.
    Compact,
    /// Markdown that also reads well in a terminal. Its one rule follows the heading.
    Markdown,
    /// Comma-separated values.
    Csv,
}

/// Where text goes in a cell that is wider.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Align {
    Left,
    Right,
    Centre,
}

/// One line of text in a table.
#[derive(Clone, Debug)]
pub struct Cell {
    /// What it says.
    pub text: String,
    /// How many columns it takes.
    pub span: usize,
    /// Where the text goes.
    pub align: Align,
}

/// What lies between the texts of two columns, in the styles in which a cell may span them.
const GAP: usize = " | ".len();

/// Rows of cells. [`row`](Self::row) aligns them to the right, except in the columns of text.
#[derive(Debug, Default)]
pub struct Table {
    columns: usize,
    has_equal_widths: bool,
    text_columns: Vec<usize>,
    /// `None` is a horizontal rule.
    lines: Vec<Option<Vec<Cell>>>,
}

impl Table {
    /// An empty table. With `has_equal_widths` every column is as wide as the widest.
    pub fn with_columns(columns: usize, has_equal_widths: bool) -> Self {
        Self {
            columns,
            has_equal_widths,
            ..Self::default()
        }
    }

    /// An empty table, in which these columns are aligned to the left.
    pub fn with_text_in(text_columns: &[usize]) -> Self {
        Self {
            text_columns: text_columns.to_vec(),
            ..Self::default()
        }
    }

    /// Adds a row and a rule.
    #[must_use]
    pub fn headed(mut self, titles: impl IntoIterator<Item = impl ToString>) -> Self {
        self.row(titles);
        self.rule();
        self
    }

    /// Adds a row with a cell for each text, and any columns that it needs. Returns its handle.
    pub fn row(&mut self, texts: impl IntoIterator<Item = impl ToString>) -> usize {
        let cells = texts.into_iter().enumerate().map(|(column, text)| Cell {
            text: text.to_string(),
            span: 1,
            align: self.alignment(column),
        });
        let cells: Vec<_> = cells.collect();
        self.columns = self.columns.max(cells.len());
        self.lines.push(Some(cells));
        self.lines.len() - 1
    }

    /// Adds a row with no cells yet, and returns its handle.
    pub fn empty_row(&mut self) -> usize {
        self.row([""; 0])
    }

    /// Adds a horizontal rule.
    pub fn rule(&mut self) {
        self.lines.push(None);
    }

    /// Adds a cell to a row, if that has enough columns left.
    pub fn add_cell(&mut self, row: usize, cell: Cell) {
        if let Some(Some(cells)) = self.lines.get_mut(row) {
            let taken: usize = cells.iter().map(|cell| cell.span).sum();
            if (1..=self.columns - taken).contains(&cell.span) {
                cells.push(cell);
            }
        }
    }

    /// The table in [`Style::Box`], with `prefix` before each line.
    pub fn boxed(&self, prefix: &str) -> String {
        let text = self.render(Style::Box);
        text.lines()
            .map(|line| [prefix, line, "\n"].concat())
            .collect()
    }

    /// The table. Each line ends with a newline.
    pub fn render(&self, style: Style) -> String {
        let widths = self.widths();
        let rule = |edge: &str, joint: &str| {
            let dashes = widths.iter().enumerate().map(|(column, width)| {
                let is_marked = style == Style::Markdown && self.alignment(column) == Align::Right;
                "-".repeat(width + 1) + if is_marked { ":" } else { "-" }
            });
            format!("{edge}{}{edge}\n", Vec::from_iter(dashes).join(joint))
        };
        let ends_with_rule = matches!(self.lines.last(), Some(None));
        let [top, middle, bottom] = match style {
            Style::Box if ends_with_rule => [rule("+", "+"), rule("+", "+"), String::new()],
            Style::Box => ["+"; 3].map(|joint| rule("+", joint)),
            Style::Borders => ["┬", "┼", "┴"].map(|joint| rule("", joint)),
            Style::Markdown => [String::new(), rule("|", "|"), String::new()],
            Style::Plain | Style::Compact | Style::Csv => Default::default(),
        };
        let line = |line: &Option<Vec<Cell>>| match line {
            Some(cells) => render_row(style, cells, &widths),
            None => middle.clone(),
        };
        top + &String::from_iter(self.lines.iter().map(line)) + &bottom
    }

    fn alignment(&self, column: usize) -> Align {
        match self.text_columns.contains(&column) {
            true => Align::Left,
            false => Align::Right,
        }
    }

    fn widths(&self) -> Vec<usize> {
        let mut cells = Vec::from_iter(self.lines.iter().flatten().flat_map(|row| placed(row)));
        // A wide cell adds only what the narrow ones leave lacking.
        cells.sort_by_key(|(_, cell)| cell.span);
        let mut widths = vec![0; self.columns];
        for (start, cell) in cells {
            let (needed, present) = (cell.text.chars().count(), width_of(cell, start, &widths));
            widths[start + cell.span - 1] += needed.saturating_sub(present);
        }
        if let Some(&widest) = widths.iter().max().filter(|_| self.has_equal_widths) {
            widths.fill(widest);
        }
        widths
    }
}

/// Each cell with its first column.
fn placed(row: &[Cell]) -> impl Iterator<Item = (usize, &Cell)> {
    row.iter().scan(0, |next, cell| {
        Some((std::mem::replace(next, *next + cell.span), cell))
    })
}

fn width_of(cell: &Cell, start: usize, widths: &[usize]) -> usize {
    widths[start..][..cell.span].iter().sum::<usize>() + GAP * (cell.span - 1)
}

fn render_row(style: Style, cells: &[Cell], widths: &[usize]) -> String {
    let pad = |text: &str, align, width: usize| match align {
        _ if style == Style::Csv => csv_field(text.trim()),
        Align::Left => format!("{text:<width$}"),
        Align::Right => format!("{text:>width$}"),
        Align::Centre => format!("{text:^width$}"),
    };
    let filled =
        placed(cells).map(|(at, cell)| pad(&cell.text, cell.align, width_of(cell, at, widths)));
    let rest = &widths[cells.iter().map(|cell| cell.span).sum()..];
    let texts = filled.chain(rest.iter().map(|&width| pad("", Align::Left, width)));
    let [start, gap, end] = match style {
        Style::Box | Style::Markdown => ["| ", " | ", " |"],
        Style::Borders => [" ", " │ ", ""],
        Style::Plain => [" ", "   ", ""],
        Style::Compact => ["", "  ", ""],
        Style::Csv => ["", ",", ""],
    };
    let line = [start, &Vec::from_iter(texts).join(gap), end].concat();
    line.trim_end().to_owned() + "\n"
}

/// A field that a spreadsheet reads as it is, and never as a formula.
pub fn csv_field(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    let text = [if is_formula { "'" } else { "" }, text].concat();
    // A spreadsheet may also split at a semicolon or a tab, and find a formula after it.
    match text.contains([',', ';', '\t', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_fit_their_cells_and_short_rows_are_padded() {
        let mut table = Table::with_columns(2, false);
        let rows = [(); 3].map(|()| table.empty_row());
        for (row, text, span, align) in [
            (0, "a wide one", 2, Align::Left),
            (0, "no room", 1, Align::Left),
            (1, "ab", 1, Align::Left),
            (1, "c", 1, Align::Centre),
            (2, "d", 1, Align::Right),
        ] {
            let text = text.to_owned();
            table.add_cell(rows[row], Cell { text, span, align });
        }
        let rule = "#+----+-------+\n";
        let body = "#| a wide one |\n#| ab |   c   |\n#|  d |       |\n";
        assert_eq!(table.boxed("#"), [rule, body, rule].concat());
    }

    #[test]
    fn each_style_lines_its_columns_up() {
        let mut table = Table::with_text_in(&[1]).headed(["10", "=a,\"b\""]);
        table.row(["-1.5"]);
        let borders =
            "------┬--------\n   10 │ =a,\"b\"\n------┼--------\n -1.5 │\n------┴--------\n";
        assert_eq!(table.render(Style::Borders), borders);
        assert_eq!(table.render(Style::Plain), "   10   =a,\"b\"\n -1.5\n");
        assert_eq!(table.render(Style::Compact), "  10  =a,\"b\"\n-1.5\n");
        assert_eq!(table.render(Style::Csv), "10,\"'=a,\"\"b\"\"\"\n-1.5,\n");

        let mut table = Table::with_text_in(&[0]).headed(["Test", "Time"]);
        table.row(["a", "10 µs"]);
        let markdown = "| Test |  Time |\n|------|------:|\n| a    | 10 µs |\n";
        assert_eq!(table.render(Style::Markdown), markdown);
    }
}
