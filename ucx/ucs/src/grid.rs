//! Tables of text with a frame.

/// Where text goes in a cell that is wider.
#[derive(Clone, Copy, Debug)]
pub enum Align {
    /// At the start.
    Left,
    /// At the end.
    Right,
    /// In the middle.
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

/// What lies between the texts of two columns.
const GAP: usize = " | ".len();

/// A table.
#[derive(Debug)]
pub struct Grid {
    columns: usize,
    has_equal_widths: bool,
    /// A horizontal rule has no cells.
    lines: Vec<Option<Vec<Cell>>>,
}

impl Grid {
    /// An empty table. With `has_equal_widths` every column is as wide as the widest.
    pub fn new(columns: usize, has_equal_widths: bool) -> Self {
        Self {
            columns,
            has_equal_widths,
            lines: Vec::new(),
        }
    }

    /// Adds an empty row, and returns its handle.
    pub fn add_row(&mut self) -> usize {
        self.lines.push(Some(Vec::new()));
        self.lines.len() - 1
    }

    /// Adds a horizontal rule.
    pub fn add_rule(&mut self) {
        self.lines.push(None);
    }

    /// Adds a cell to a row, if that has room for it.
    pub fn add_cell(&mut self, row: usize, cell: Cell) {
        if let Some(Some(cells)) = self.lines.get_mut(row) {
            let taken: usize = cells.iter().map(|cell| cell.span).sum();
            if (1..=self.columns - taken).contains(&cell.span) {
                cells.push(cell);
            }
        }
    }

    /// The table, with `prefix` before each line.
    pub fn render(&self, prefix: &str) -> String {
        let widths = self.widths();
        let dashes: String = widths
            .iter()
            .map(|width| "-".repeat(width + 2) + "+")
            .collect();
        let rule = format!("{prefix}+{dashes}\n");
        let mut text = rule.clone();
        for line in &self.lines {
            text += &line
                .as_ref()
                .map_or(rule.clone(), |cells| render_row(prefix, cells, &widths));
        }
        if !matches!(self.lines.last(), Some(None)) {
            text += &rule;
        }
        text
    }

    fn widths(&self) -> Vec<usize> {
        let mut cells: Vec<_> = self
            .lines
            .iter()
            .flatten()
            .flat_map(|row| placed(row))
            .collect();
        // A wide cell adds only what the narrow ones leave lacking.
        cells.sort_by_key(|(_, cell)| cell.span);
        let mut widths = vec![0; self.columns];
        for (start, cell) in cells {
            let lacking = cell
                .text
                .chars()
                .count()
                .saturating_sub(room(&widths, start, cell));
            widths[start + cell.span - 1] += lacking;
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

fn room(widths: &[usize], start: usize, cell: &Cell) -> usize {
    widths[start..][..cell.span].iter().sum::<usize>() + GAP * (cell.span - 1)
}

fn render_row(prefix: &str, cells: &[Cell], widths: &[usize]) -> String {
    let mut line = format!("{prefix}|");
    for (start, cell) in placed(cells) {
        let (text, width) = (&cell.text, room(widths, start, cell));
        line += &match cell.align {
            Align::Left => format!(" {text:<width$} |"),
            Align::Right => format!(" {text:>width$} |"),
            Align::Centre => format!(" {text:^width$} |"),
        };
    }
    for width in &widths[cells.iter().map(|cell| cell.span).sum()..] {
        line += &format!(" {:width$} |", "");
    }
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_fit_their_cells_and_short_rows_are_padded() {
        let mut grid = Grid::new(2, false);
        let cell = |text: &str, span, align| Cell {
            text: text.to_owned(),
            span,
            align,
        };
        let rows = [grid.add_row(), grid.add_row(), grid.add_row()];
        grid.add_cell(rows[0], cell("a wide one", 2, Align::Left));
        grid.add_cell(rows[0], cell("no room", 1, Align::Left));
        grid.add_cell(rows[1], cell("ab", 1, Align::Left));
        grid.add_cell(rows[1], cell("c", 1, Align::Centre));
        grid.add_cell(rows[2], cell("d", 1, Align::Right));
        let rule = "#+----+-------+\n";
        let body = "#| a wide one |\n#| ab |   c   |\n#|  d |       |\n";
        assert_eq!(grid.render("#"), [rule, body, rule].concat());
    }
}
