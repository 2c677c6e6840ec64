//! Reading, changing and freeing the structure that a table describes.
//!
//! Each `unsafe` function here needs a valid table, and the structure that it describes.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use ucx_abi::{
    UCS_CONFIG_TABLE_FLAG_LOADED, ucs_config_field_t, ucs_config_global_list_entry_t,
    ucs_list_link_t, ucs_status_t,
};
use ucx_ucs::config::{SETTINGS, Variables, add_file};
use ucx_ucs::{Error, Result, glob};

use super::rows::{Fields, Kind, Row, leaves, rows};
use super::value::Value;
use crate::convert::{required, string};
use crate::result::status;
use crate::ucs::text::{bytes, fill, lossy, path};

/// Makes the value of each row that has one of its own. If `make` fails, the earlier ones are
/// released.
unsafe fn make_all(rows: Vec<Row>, make: impl Fn(&Row) -> Result) -> Result {
    let undo = |row: &Row| unsafe { row.value.release() };
    let owns_value = |row: &Row| matches!(row.kind, Kind::Setting | Kind::Table);
    let rows: Vec<_> = rows.into_iter().filter(owns_value).collect();
    for (done, row) in rows.iter().enumerate() {
        make(row).inspect_err(|_| rows[..done].iter().for_each(undo))?;
    }
    Ok(())
}

pub(super) unsafe fn set_defaults(opts: *mut c_void, fields: Fields) -> Result {
    unsafe {
        let make = |row: &Row| {
            if row.kind != Kind::Table {
                return row.initialise();
            }
            // An inner table's default changes some of the defaults of its rows.
            set_defaults(row.value.place, row.field.parser.arg.cast())?;
            row.initialise().inspect_err(|_| row.value.release())
        };
        make_all(rows(opts, fields), make)
    }
}

unsafe fn set(
    opts: *mut c_void,
    fields: Fields,
    prefix: Option<&str>,
    pattern: &str,
    text: &[u8],
) -> Result {
    let mut outcome = Err(Error::NoElem);
    unsafe {
        for row in leaves(opts, fields, prefix) {
            let name = row.names("").find(|name| glob::matches(pattern, name));
            if let Some(name) = name.filter(|_| row.kind != Kind::Deprecated) {
                row.assign(&name, text)?;
                outcome = Ok(());
            }
        }
    }
    outcome
}

/// Fills a structure from the table's defaults, then `ucx.conf`, then the environment. A row is
/// set by `env_prefix`, the prefix of any table that it is in, and its name; the outermost table
/// wins. With `ignore_errors` a bad value leaves the default. After an error there is nothing to
/// release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_fill_opts(
    opts: *mut c_void,
    entry: *mut ucs_config_global_list_entry_t,
    env_prefix: *const c_char,
    ignore_errors: c_int,
) -> ucs_status_t {
    status(|| unsafe {
        let (fields, prefix) = ((*entry).table, string((*entry).prefix));
        set_defaults(opts, fields)?;
        let variables = Variables::read();
        for row in leaves(opts, fields, prefix.as_deref()) {
            let Some((name, text)) = row.assignment(&lossy(env_prefix), &variables) else {
                continue;
            };
            let is_bad = row.assign(&name, text.as_bytes()) == Err(Error::InvalidParam);
            if is_bad && ignore_errors == 0 {
                ucs_config_parser_release_opts(opts, fields);
                return Err(Error::InvalidParam);
            }
        }
        (*entry).flags |= UCS_CONFIG_TABLE_FLAG_LOADED as u8;
        Ok(())
    })
}

/// Changes each setting whose name, after `prefix`, matches the shell pattern `name`. Returns
/// `UCS_ERR_NO_ELEM` if none does. A bad value leaves the old one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_set_value(
    opts: *mut c_void,
    fields: *mut ucs_config_field_t,
    prefix: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> ucs_status_t {
    status(|| unsafe {
        let prefix = string(prefix);
        set(opts, fields, prefix.as_deref(), &lossy(name), bytes(value))
    })
}

/// Frees what the values in a structure own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_release_opts(
    opts: *mut c_void,
    fields: *mut ucs_config_field_t,
) {
    unsafe {
        let all = leaves(opts, fields, None).into_iter();
        all.filter(|row| row.kind == Kind::Setting)
            .for_each(|row| row.value.release());
    }
}

/// Applies `NAME=VALUE` pairs between semicolons. Returns whether all were good.
pub(super) unsafe fn change_table(opts: *mut c_void, fields: Fields, text: &str) -> bool {
    let apply = |pair: &str| {
        let (name, text) = pair.split_once('=')?;
        unsafe { set(opts, fields, None, name, text.as_bytes()) }.ok()
    };
    let mut pairs = text.split(';').filter(|pair| !pair.is_empty());
    pairs.all(|pair| apply(pair).is_some())
}

pub(super) unsafe fn copy_table(src: *const c_void, dest: *mut c_void, fields: Fields) -> Result {
    let make = |row: &Row| unsafe {
        let place = src.byte_add(row.field.offset).cast_mut();
        Value { place, ..row.value }.copy_to(row.value.place)
    };
    unsafe { make_all(rows(dest, fields), make) }
}

/// Fills a structure from the table's defaults alone. After an error there is nothing to release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_set_default_values(
    opts: *mut c_void,
    fields: *mut ucs_config_field_t,
) -> ucs_status_t {
    status(|| unsafe { set_defaults(opts, fields) })
}

/// Copies a structure, with whatever its values own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_clone_opts(
    src: *const c_void,
    dst: *mut c_void,
    fields: *mut ucs_config_field_t,
) -> ucs_status_t {
    status(|| unsafe { copy_table(src, dst, fields) })
}

/// The setting that has exactly this name, after `prefix`.
unsafe fn find<'a>(
    opts: *const c_void,
    fields: Fields,
    prefix: Option<&str>,
    name: &str,
) -> Option<Row<'a>> {
    let has_name = |row: &Row| row.kind != Kind::Deprecated && row.names("").any(|it| it == name);
    unsafe { leaves(opts, fields, prefix) }
        .into_iter()
        .find(has_name)
}

/// Writes the value of the setting `name`. Returns `UCS_ERR_NO_ELEM` if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_get_value(
    opts: *mut c_void,
    fields: *mut ucs_config_field_t,
    name: *const c_char,
    value: *mut c_char,
    max: usize,
) -> ucs_status_t {
    status(|| unsafe {
        required(opts).and(required(name))?;
        let row = find(opts, fields, None, &lossy(name)).ok_or(Error::NoElem)?;
        fill(value, max, row.value.text());
        Ok(())
    })
}

/// Whether a table has a setting of this name, after `prefix`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parser_has_field(
    fields: *const ucs_config_field_t,
    prefix: *const c_char,
    name: *const c_char,
) -> c_int {
    unsafe {
        find(
            std::ptr::null(),
            fields,
            string(prefix).as_deref(),
            &lossy(name),
        )
    }
    .is_some()
    .into()
}

/// The entries of a list of tables.
pub(super) unsafe fn entries(
    list: *mut ucs_list_link_t,
) -> impl Iterator<Item = *mut ucs_config_global_list_entry_t> {
    // SAFETY: the list is circular, and each link but its head is in an entry.
    let links = std::iter::successors(Some(list), |&link| Some(unsafe { (*link).next })).skip(1);
    let entry = |link: *mut ucs_list_link_t| {
        link.wrapping_byte_sub(offset_of!(ucs_config_global_list_entry_t, list))
            .cast()
    };
    links.take_while(move |&link| link != list).map(entry)
}

/// Whether the library or a table of `ucs_config_global_list` has a setting of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_global_list_has_field(name: *const c_char) -> c_int {
    unsafe {
        let mut tables = entries(&raw mut super::ucs_config_global_list);
        let is_clients =
            tables.any(|it| ucs_config_parser_has_field((*it).table, (*it).prefix, name) != 0);
        (is_clients || SETTINGS.iter().any(|setting| setting.name == lossy(name))).into()
    }
}

/// Reads a file like `ucx.conf` now, for all settings that are read later. Unless it overrides the
/// other files, it only sets what they leave. The environment beats it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_parse_config_file(
    dir_path: *const c_char,
    file_name: *const c_char,
    overrides: c_int,
) {
    add_file(
        &unsafe { path(dir_path).join(path(file_name)) },
        overrides != 0,
    );
}
