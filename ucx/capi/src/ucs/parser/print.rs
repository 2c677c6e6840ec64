//! Printing settings.

use std::ffi::{c_char, c_void};
use std::io::{self, Write};

use libc::FILE;
use ucx_abi::{
    UCS_CONFIG_PRINT_COMMENT_DEFAULT, UCS_CONFIG_PRINT_CONFIG, UCS_CONFIG_PRINT_DOC,
    UCS_CONFIG_PRINT_HEADER, UCS_CONFIG_PRINT_HIDDEN, ucs_config_field_t,
    ucs_config_global_list_entry_t, ucs_config_print_flags_t, ucs_list_link_t, ucs_string_buffer_t,
};
use ucx_ucs::config::{Config, Variables};
use ucx_ucs::status::result_of;

use super::rows::{Kind, Row, leaves};
use super::tables::{entries, ucs_config_parser_fill_opts, ucs_config_parser_release_opts};
use super::value::syntax;
use crate::convert::string;
use crate::print::print_to;
use crate::result::quietly;
use crate::ucs::log::report;
use crate::ucs::string_buffer::{ucs_string_buffer_cleanup, ucs_string_buffer_cstr};
use crate::ucs::text::lossy;

/// The tables that clients register. Printing this list shows the library's own settings too.
#[unsafe(no_mangle)]
pub static mut ucs_config_global_list: ucs_list_link_t = ucs_list_link_t {
    prev: &raw mut ucs_config_global_list,
    next: &raw mut ucs_config_global_list,
};

struct Style<'a> {
    prefix: &'a str,
    flags: ucs_config_print_flags_t,
    filter: &'a str,
}

// Each method needs its rows to be of a valid table, with values.
impl Style<'_> {
    fn wants(&self, flag: ucs_config_print_flags_t) -> bool {
        self.flags & flag != 0
    }

    fn name(&self, row: &Row) -> String {
        row.names(self.prefix).next().unwrap_or_default()
    }

    unsafe fn print(&self, out: &mut dyn Write, title: &str, rows: &[Row]) -> io::Result<()> {
        let is_shown = |row: &&Row| {
            (row.kind == Kind::Setting || self.wants(UCS_CONFIG_PRINT_HIDDEN))
                && self.name(row).contains(self.filter)
        };
        let shown: Vec<_> = rows.iter().filter(is_shown).collect();
        if self.wants(UCS_CONFIG_PRINT_HEADER) && (self.filter.is_empty() || !shown.is_empty()) {
            writeln!(out, "#\n# {title}\n#\n")?;
        }
        let variables = Variables::read();
        for row in shown
            .into_iter()
            .filter(|_| self.wants(UCS_CONFIG_PRINT_CONFIG))
        {
            if self.wants(UCS_CONFIG_PRINT_DOC) {
                unsafe { self.print_help(out, row, rows) }?;
            }
            let is_default = || row.assignment(self.prefix, &variables).is_none();
            if self.wants(UCS_CONFIG_PRINT_COMMENT_DEFAULT) && is_default() {
                write!(out, "# ")?;
            }
            let value = match row.kind {
                Kind::Deprecated => b" (deprecated)".to_vec(),
                _ => [b"=".to_vec(), unsafe { row.value.text() }].concat(),
            };
            let end = if self.wants(UCS_CONFIG_PRINT_DOC) {
                "\n\n"
            } else {
                "\n"
            };
            out.write_all(&[self.name(row).as_bytes(), &value, end.as_bytes()].concat())?;
        }
        Ok(())
    }

    unsafe fn print_help(&self, out: &mut dyn Write, row: &Row, all: &[Row]) -> io::Result<()> {
        let is_same =
            |other: &&Row| other.kind == Kind::Setting && other.value.place == row.value.place;
        let original = all.iter().find(is_same).filter(|_| row.kind == Kind::Alias);
        let (field, mut extra) = (
            original.unwrap_or(row).field,
            ucs_string_buffer_t::default(),
        );
        let (help, syntax) = unsafe {
            field
                .parser
                .doc
                .inspect(|doc| doc(&mut extra, field.parser.arg));
            let help = format!(
                "{}\n{}",
                lossy(field.doc),
                lossy(ucs_string_buffer_cstr(Some(&extra)))
            );
            ucs_string_buffer_cleanup(Some(&mut extra));
            (
                help,
                if row.kind == Kind::Deprecated {
                    "N/A".into()
                } else {
                    syntax(&field.parser)
                },
            )
        };
        writeln!(
            out,
            "#\n# {}\n#\n# syntax:    {syntax}",
            help.replace('\n', "\n# ")
        )?;
        let inherited: Vec<_> = row.names(self.prefix).skip(1).collect();
        if let Some(original) = original {
            writeln!(out, "# alias of:  {}", self.name(original))?;
        } else if !inherited.is_empty() {
            writeln!(out, "# inherits:  {}", inherited.join(", "))?;
        }
        writeln!(out, "#")
    }
}

/// Prints the values in a structure, as variables that start with `prefix` and `table_prefix`.
/// Unless `filter` is null, only those whose name contains it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_print_opts(
    stream: *mut FILE,
    title: *const c_char,
    opts: *const c_void,
    fields: *mut ucs_config_field_t,
    table_prefix: *const c_char,
    prefix: *const c_char,
    flags: ucs_config_print_flags_t,
    filter: *const c_char,
) {
    quietly(|| unsafe {
        let style = Style {
            prefix: &lossy(prefix),
            flags,
            filter: &lossy(filter),
        };
        let rows = leaves(opts, fields, string(table_prefix).as_deref());
        print_to(stream, |out| style.print(out, &lossy(title), &rows))
    });
}

/// Reads and prints each table of a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_print_all_opts(
    stream: *mut FILE,
    prefix: *const c_char,
    flags: ucs_config_print_flags_t,
    config_list: *mut ucs_list_link_t,
    filter: *const c_char,
) {
    quietly(|| unsafe {
        for entry in entries(config_list) {
            let ucs_config_global_list_entry_t {
                name,
                prefix: own,
                table,
                size,
                ..
            } = *entry;
            let mut storage = vec![0_u128; size.div_ceil(size_of::<u128>())];
            let opts = storage.as_mut_ptr().cast();
            if leaves(opts, table, None).is_empty()
                || result_of(ucs_config_parser_fill_opts(opts, entry, prefix, 0)).is_err()
            {
                continue;
            }
            let title = format!("{} configuration\0", lossy(name));
            let title = title.as_ptr().cast();
            ucs_config_parser_print_opts(stream, title, opts, table, own, prefix, flags, filter);
            ucs_config_parser_release_opts(opts, table);
        }
        // They come last, so that the variables of the other tables do not seem to be unused.
        if config_list == &raw mut ucs_config_global_list {
            match Config::read(None, None) {
                Ok(config) => print_to(stream, |out| {
                    config.print_matching(out, "ucx-rs settings", flags, &lossy(filter))
                })?,
                Err(error) => report!(error, "{error}"),
            }
        }
        Ok(())
    });
}
