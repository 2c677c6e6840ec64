//! Reading, changing and freeing the structure that a table describes.

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::{
    UCS_CONFIG_TABLE_FLAG_LOADED, ucs_config_field_t, ucs_config_global_list_entry_t, ucs_status_t,
};
use ucx_ucs::config::Variables;
use ucx_ucs::{Error, Result, glob};

use super::rows::{Kind, Row, leaves, rows};
use crate::convert::string;
use crate::result::status;
use crate::ucs::text::{bytes, fill, lossy};

/// Makes the value of each row that has one of its own. If `make` fails, `undo` gets those before.
fn make_all(rows: Vec<Row>, make: impl Fn(&Row) -> Result, undo: impl Fn(&Row)) -> Result {
    let owns_value = |row: &Row| matches!(row.kind, Kind::Setting | Kind::Table);
    let rows: Vec<_> = rows.into_iter().filter(owns_value).collect();
    for (done, row) in rows.iter().enumerate() {
        make(row).inspect_err(|_| rows[..done].iter().for_each(&undo))?;
    }
    Ok(())
}

// The next two need a valid table, and the structure that it describes.

pub(super) unsafe fn set_defaults(opts: *mut c_void, fields: *const ucs_config_field_t) -> Result {
    unsafe {
        let make = |row: &Row| {
            if row.kind != Kind::Table {
                return row.initialise();
            }
            // An inner table's default changes some of the defaults of its rows.
            set_defaults(row.value.place, row.field.parser.arg.cast())?;
            row.initialise().inspect_err(|_| row.value.release())
        };
        make_all(rows(opts, fields), make, |row| row.value.release())
    }
}

unsafe fn set(
    opts: *mut c_void,
    fields: *const ucs_config_field_t,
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
        set(
            opts,
            fields,
            string(prefix).as_deref(),
            &lossy(name),
            bytes(value),
        )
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

/// Changes an inner table, which `arg` is, by `NAME=VALUE` pairs between semicolons.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_table(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe {
        let apply = |pair: &str| {
            let (name, text) = pair.split_once('=')?;
            set(dest, arg.cast(), None, name, text.as_bytes()).ok()
        };
        let text = lossy(buf);
        let mut pairs = text.split(';').filter(|pair| !pair.is_empty());
        pairs.all(|pair| apply(pair).is_some()).into()
    }
}

/// Copies the structure of the table `arg`, with whatever its values own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_table(
    src: *const c_void,
    dest: *mut c_void,
    arg: *const c_void,
) -> ucs_status_t {
    status(|| unsafe {
        let copy = |row: &Row| src.byte_add(row.field.offset).cast_mut();
        let make = |row: &Row| {
            super::value::Value {
                place: copy(row),
                ..row.value
            }
            .copy_to(row.value.place)
        };
        make_all(rows(dest, arg.cast()), make, |row| row.value.release())
    })
}

/// Frees what the values of an inner table own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_table(ptr: *mut c_void, arg: *const c_void) {
    unsafe { ucs_config_parser_release_opts(ptr, arg.cast_mut().cast()) }
}

/// Writes `Table`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_table(buf: *mut c_char, max: usize, _arg: *const c_void) {
    unsafe { fill(buf, max, "Table") };
}
