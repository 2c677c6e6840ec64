//! Walking a table and the tables within it.

use std::borrow::Cow;
use std::ffi::c_void;

use ucx_abi::ucs_config_field_t;
use ucx_ucs::config::Variables;
use ucx_ucs::{Error, Result};

use super::value::{Value, syntax};
use crate::ucs::log::report;
use crate::ucs::text::{bytes, lossy};

/// A table: rows up to one without a name.
pub(super) type Fields = *const ucs_config_field_t;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Setting,
    /// Another name for a setting.
    Alias,
    /// A name that no longer has an effect.
    Deprecated,
    Table,
}

/// One row, and where its value is.
pub(super) struct Row<'a> {
    pub(super) field: &'a ucs_config_field_t,
    pub(super) kind: Kind,
    pub(super) name: Cow<'a, str>,
    pub(super) value: Value,
    /// The prefix of each table that it is in, from the outermost, which takes precedence.
    prefixes: Vec<String>,
}

/// A table's own rows.
///
/// # Safety
/// `fields` must be a valid table that outlives the result.
pub(super) unsafe fn rows<'a>(opts: *const c_void, fields: Fields) -> Vec<Row<'a>> {
    let row = |index| {
        // SAFETY: the walk stops at the row without a name.
        let field = unsafe { fields.wrapping_add(index).as_ref() }.filter(|f| !f.name.is_null())?;
        // Functions cannot be told by their addresses, which differ between objects.
        let kind = match field {
            _ if field.offset == usize::MAX => Kind::Deprecated,
            _ if field.parser.write.is_none() => Kind::Table,
            _ if field.dfl_value.is_null() => Kind::Alias,
            _ => Kind::Setting,
        };
        let (parser, place) = (
            field.parser,
            opts.wrapping_byte_add(field.offset).cast_mut(),
        );
        let (name, value) = (unsafe { lossy(field.name) }, Value { parser, place });
        Some(Row {
            field,
            kind,
            name,
            value,
            prefixes: Vec::new(),
        })
    };
    (0..).map_while(row).collect()
}

/// A table's rows, with those of inner tables in place of the tables.
///
/// # Safety
/// As for [`rows`].
pub(super) unsafe fn leaves<'a>(
    opts: *const c_void,
    fields: Fields,
    prefix: Option<&str>,
) -> Vec<Row<'a>> {
    let mut all: Vec<_> = unsafe {
        let expand = |row: Row<'a>| match row.kind {
            Kind::Table => leaves(
                row.value.place,
                row.field.parser.arg.cast(),
                Some(&row.name),
            ),
            _ => vec![row],
        };
        rows(opts, fields).into_iter().flat_map(expand).collect()
    };
    for row in &mut all {
        if prefix.is_some() || row.prefixes.is_empty() {
            row.prefixes
                .insert(0, prefix.unwrap_or_default().to_owned());
            row.prefixes.dedup();
        }
    }
    all
}

impl Row<'_> {
    /// The names that set it, the strongest first.
    pub(super) fn names(&self, start: &str) -> impl Iterator<Item = String> {
        self.prefixes
            .iter()
            .map(move |prefix| format!("{start}{prefix}{}", self.name))
    }

    /// The strongest variable that is set for it, and its value. With `OMPI_UCC_` as the prefix,
    /// variables that start with `UCC_` count too.
    pub(super) fn assignment(
        &self,
        prefix: &str,
        variables: &Variables,
    ) -> Option<(String, String)> {
        let last_word = prefix
            .trim_end_matches('_')
            .rfind('_')
            .map(|at| &prefix[at + 1..]);
        let mut names = std::iter::once(prefix)
            .chain(last_word)
            .flat_map(|start| self.names(start));
        names
            .find_map(|name| Some((variables.get(&name)?, name)))
            .map(|(value, name)| (name, value))
    }

    /// Gives it its default.
    pub(super) unsafe fn initialise(&self) -> Result {
        unsafe {
            let default = bytes(self.field.dfl_value);
            self.value
                .read(default)
                .inspect_err(|_| self.complain(&self.name, default))
        }
    }

    /// Changes its value, because of the variable `name`.
    pub(super) unsafe fn assign(&self, name: &str, text: &[u8]) -> Result {
        if self.kind == Kind::Deprecated {
            report!(warn, "{name} is deprecated, and has no effect");
            return Err(Error::NoElem);
        }
        unsafe {
            self.value
                .replace(text)
                .inspect_err(|_| self.complain(name, text))
        }
    }

    unsafe fn complain(&self, name: &str, text: &[u8]) {
        let (text, syntax) = (String::from_utf8_lossy(text), unsafe {
            syntax(&self.field.parser)
        });
        report!(
            error,
            "{text:?} is not a value for {name}; expected {syntax}"
        );
    }
}
