//! Tables of text.

use std::ffi::{c_char, c_int, c_uint};

use ucx_format::table::{Align, Cell, Table as Grid};

use crate::convert::store;
use crate::ucs::text::lossy;

/// The shape of a table.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TableConfig {
    columns: c_uint,
    row_prefix: *const c_char,
    equal_widths: c_int,
}

/// The start of upstream's `ucs_table_t`. Its callers read the configuration.
#[repr(C)]
pub struct Table {
    config: TableConfig,
    grid: Option<Box<Grid>>,
}

fn change(table: &mut Table, change: impl FnOnce(&mut Grid)) {
    if let Some(grid) = &mut table.grid {
        change(grid);
    }
}

#[unsafe(export_name = "ucxrs_table_add_cell")]
unsafe extern "C" fn add_cell(
    table: &mut Table,
    row: c_uint,
    span: c_uint,
    align: c_uint,
    text: *const c_char,
) {
    let align = match align {
        0 => Align::Left,
        1 => Align::Right,
        _ => Align::Centre,
    };
    change(table, |grid| {
        let (text, span) = (unsafe { lossy(text) }.into_owned(), span as usize);
        grid.add_cell(row as usize, Cell { text, span, align });
    });
}

unsafe extern "C" {
    /// Adds a cell of formatted text to a row.
    #[allow(improper_ctypes, reason = "C only passes the table on")]
    pub fn ucs_table_row_add_cell_fmt(
        table: *mut Table,
        row: c_uint,
        col_span: c_uint,
        align: c_uint,
        fmt: *const c_char,
        ...
    );
}

/// Makes an empty table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_table_init(table: *mut Table, config: &TableConfig) {
    let grid = Some(Box::new(Grid::with_columns(
        config.columns as usize,
        config.equal_widths != 0,
    )));
    unsafe {
        store(
            table,
            Table {
                config: *config,
                grid,
            },
        )
    }
}

/// Frees a table's memory.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_table_cleanup(table: &mut Table) {
    table.grid = None;
}

/// Adds a row, and gives its handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_table_add_row(table: &mut Table, row_p: *mut c_uint) {
    change(table, |grid| unsafe {
        store(row_p, grid.empty_row() as c_uint)
    });
}

/// Adds a horizontal line.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_table_add_separator(table: &mut Table) {
    change(table, Grid::rule);
}

/// Adds an empty cell to a row.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_table_row_add_cell_empty(table: &mut Table, row: c_uint, col_span: c_uint) {
    // SAFETY: the text is null.
    unsafe { add_cell(table, row, col_span, 0, std::ptr::null()) }
}

/// Prints a table to standard output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_table_print(table: &mut Table) {
    // SAFETY: the prefix is null, or a string that lasts as long as the table.
    let prefix = unsafe { lossy(table.config.row_prefix) };
    change(table, |grid| super::system::print(&grid.boxed(&prefix)));
}
