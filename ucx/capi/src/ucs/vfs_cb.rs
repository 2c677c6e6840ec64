//! Functions that show a variable as a virtual file. Each appends one line.

use std::ffi::c_void;

use ucx_abi::*;

use super::parser::show_count;
use super::string::show_size;
use super::string_buffer::append;
use super::text::lossy;

/// # Safety
/// `strb` must be null or initialised.
unsafe fn show(strb: *mut ucs_string_buffer_t, text: String) {
    if let Some(strb) = unsafe { strb.as_mut() } {
        unsafe { append(strb, (text + "\n").as_bytes()) };
    }
}

/// Shows the address of the file's object.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_show_memory_address(
    obj: *mut c_void,
    strb: *mut ucs_string_buffer_t,
    _arg_ptr: *mut c_void,
    _arg_u64: u64,
) {
    unsafe { show(strb, format!("{obj:p}")) }
}

/// Shows the variable at `arg_ptr`, whose `ucs_vfs_primitive_type_t` is `arg_u64`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_show_primitive(
    _obj: *mut c_void,
    strb: *mut ucs_string_buffer_t,
    arg_ptr: *mut c_void,
    arg_u64: u64,
) {
    const FLAGS: u32 = UCS_VFS_TYPE_FLAG_UNSIGNED | UCS_VFS_TYPE_FLAG_HEX;
    let (kind, flags) = (arg_u64 as u32 & !FLAGS, arg_u64 as u32 & FLAGS);
    macro_rules! number {
        ($signed:ty, $unsigned:ty) => {
            match (arg_ptr.cast::<$signed>().read_volatile(), flags) {
                (number, 0) => number.to_string(),
                (number, UCS_VFS_TYPE_FLAG_UNSIGNED) => (number as $unsigned).to_string(),
                (number, _) => format!("{number:x}"),
            }
        };
    }
    unsafe {
        let text = match kind {
            UCS_VFS_TYPE_POINTER => format!("{:p}", arg_ptr.cast::<*const u8>().read_volatile()),
            UCS_VFS_TYPE_STRING => lossy(arg_ptr.cast()).into_owned(),
            UCS_VFS_TYPE_CHAR => number!(i8, u8),
            UCS_VFS_TYPE_SHORT => number!(i16, u16),
            UCS_VFS_TYPE_INT => number!(i32, u32),
            UCS_VFS_TYPE_LONG => number!(isize, usize),
            _ => format!("unknown type {arg_u64:#x}"),
        };
        show(strb, text);
    }
}

/// Shows the `unsigned long` at `arg_ptr`, which may be `inf` or `auto`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_show_ulunits(
    _obj: *mut c_void,
    strb: *mut ucs_string_buffer_t,
    arg_ptr: *mut c_void,
    _arg_u64: u64,
) {
    unsafe { show(strb, show_count(arg_ptr.cast::<usize>().read_volatile())) }
}

/// Shows the `size_t` at `arg_ptr` with a unit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_show_memunits(
    _obj: *mut c_void,
    strb: *mut ucs_string_buffer_t,
    arg_ptr: *mut c_void,
    _arg_u64: u64,
) {
    unsafe { show(strb, show_size(arg_ptr.cast::<usize>().read_volatile())) }
}
