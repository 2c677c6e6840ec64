//! Settings with a value for each of several keys, as in `host:4K,cuda:1M`. A value without a key is
//! for every key that has none of its own.

use std::ffi::{c_char, c_int, c_void};

use ucx_abi::*;
use ucx_ucs::{Error, Result};

use super::value::{Value, syntax};
use crate::result::status;
use crate::ucs::string_buffer::append;
use crate::ucs::text::{bytes, fill, lossy};

/// Each key of the type `arg`, with its value in the setting at `place`.
unsafe fn keys<'a>(
    place: *const c_void,
    arg: *const c_void,
) -> Vec<(&'a ucs_config_key_field_t, Value)> {
    let &ucs_config_key_value_param_t { parser, keys } = unsafe { &*arg.cast() };
    // SAFETY: the walk stops at the key without a name.
    let all = (0..)
        .map(|index| unsafe { &*keys.add(index) })
        .take_while(|key| !key.name.is_null());
    let value = |offset| Value {
        parser,
        place: place.wrapping_byte_add(offset).cast_mut(),
    };
    all.map(|key| (key, value(key.offset))).collect()
}

/// Makes each value. If `make` fails, the earlier ones are released.
unsafe fn make_all(
    place: *mut c_void,
    arg: *const c_void,
    make: impl Fn(&ucs_config_key_field_t, Value) -> Result,
) -> Result {
    let keys = unsafe { keys(place, arg) };
    for (done, &(key, value)) in keys.iter().enumerate() {
        make(key, value)
            .inspect_err(|_| keys[..done].iter().for_each(|it| unsafe { it.1.release() }))?;
    }
    Ok(())
}

/// Reads such a setting. For all of these functions, `arg` is a `ucs_config_key_value_param_t`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sscanf_key_value(
    buf: *const c_char,
    dest: *mut c_void,
    arg: *const c_void,
) -> c_int {
    unsafe {
        let (text, keys) = (lossy(buf), keys(dest, arg));
        let items = text
            .split(',')
            .map(|item| item.split_once(':').unwrap_or(("", item)));
        let of = |wanted: &[u8]| items.clone().rfind(|(key, _)| key.as_bytes() == wanted);
        let is_known =
            |name: &str| name.is_empty() || keys.iter().any(|it| lossy(it.0.name) == name);
        let read = |key: &ucs_config_key_field_t, value: Value| {
            let (_, text) = of(bytes(key.name)).or(of(b"")).ok_or(Error::InvalidParam)?;
            value.read(text.as_bytes())
        };
        (items.clone().all(|(name, _)| is_known(name)) && make_all(dest, arg, read).is_ok()).into()
    }
}

/// Writes each key and its value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_sprintf_key_value(
    buf: *mut c_char,
    max: usize,
    src: *const c_void,
    arg: *const c_void,
) -> c_int {
    unsafe {
        let pairs = keys(src, arg)
            .into_iter()
            .map(|(key, value)| [bytes(key.name), b":", &value.text()].concat());
        fill(buf, max, Vec::from_iter(pairs).join(&b','));
        1
    }
}

/// Copies each value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_clone_key_value(
    src: *const c_void,
    dest: *mut c_void,
    arg: *const c_void,
) -> ucs_status_t {
    status(|| unsafe {
        make_all(dest, arg, |key, value| {
            let place = src.byte_add(key.offset).cast_mut();
            Value { place, ..value }.copy_to(value.place)
        })
    })
}

/// Frees what each value owns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_release_key_value(ptr: *mut c_void, arg: *const c_void) {
    unsafe { keys(ptr, arg).iter().for_each(|(_, value)| value.release()) }
}

/// Writes the syntax.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_help_key_value(
    buf: *mut c_char,
    max: usize,
    arg: *const c_void,
) {
    unsafe {
        let names = Vec::from_iter(
            keys(std::ptr::null(), arg)
                .iter()
                .map(|it| lossy(it.0.name)),
        )
        .join("|");
        let value = syntax(&(*arg.cast::<ucs_config_key_value_param_t>()).parser);
        fill(
            buf,
            max,
            format!("comma-separated list of VALUE or [{names}]:VALUE, where VALUE is {value}"),
        );
    }
}

/// Adds a line of help for each key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_config_doc_key_value(
    strb: Option<&mut ucs_string_buffer_t>,
    arg: *const c_void,
) {
    let Some(strb) = strb else { return };
    unsafe {
        let line = |(key, _): &(&ucs_config_key_field_t, Value)| {
            format!(" {}: {}", lossy(key.name), lossy(key.doc))
        };
        append(
            strb,
            Vec::from_iter(keys(std::ptr::null(), arg).iter().map(line))
                .join("\n")
                .as_bytes(),
        );
    }
}
