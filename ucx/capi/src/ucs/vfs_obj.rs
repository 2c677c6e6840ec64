//! A client's own files in the file system of `ucx_vfs`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::with_exposed_provenance_mut as pointer;

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::status::result_of;
use ucx_ucs::vfs::{self, Node, Read, Write};

use super::string_buffer::{append, ucs_string_buffer_cleanup, ucs_string_buffer_cstr};
use super::text::{data, lossy};
use crate::convert::store;
use crate::result::status;

unsafe extern "C" {
    /// Adds the directory of `obj` inside that of `parent_obj`, or with null, at the root.
    pub fn ucs_vfs_obj_add_dir(
        parent_obj: *mut c_void,
        obj: *mut c_void,
        rel_path: *const c_char,
        ...
    ) -> ucs_status_t;

    /// Adds a file to the directory of `obj`. Its callback gets the two arguments.
    pub fn ucs_vfs_obj_add_ro_file(
        obj: *mut c_void,
        read_cb: ucs_vfs_file_read_cb_t,
        arg_ptr: *mut c_void,
        arg_u64: u64,
        rel_path: *const c_char,
        ...
    ) -> ucs_status_t;

    /// The same for a file that can be written.
    pub fn ucs_vfs_obj_add_rw_file(
        obj: *mut c_void,
        read_cb: ucs_vfs_file_read_cb_t,
        write_cb: ucs_vfs_file_write_cb_t,
        arg_ptr: *mut c_void,
        arg_u64: u64,
        rel_path: *const c_char,
        ...
    ) -> ucs_status_t;

    /// Adds a link to the directory of `target_obj`, which goes when that does.
    pub fn ucs_vfs_obj_add_sym_link(
        obj: *mut c_void,
        target_obj: *mut c_void,
        rel_path: *const c_char,
        ...
    ) -> ucs_status_t;
}

#[unsafe(export_name = "ucxrs_vfs_add_dir")]
unsafe extern "C" fn add_directory(
    owner: *mut c_void,
    object: *mut c_void,
    path: *const c_char,
) -> ucs_status_t {
    status(|| vfs::add_directory(owner.addr(), object.addr(), &unsafe { lossy(path) }))
}

#[unsafe(export_name = "ucxrs_vfs_add_link")]
unsafe extern "C" fn add_link(
    owner: *mut c_void,
    target: *mut c_void,
    path: *const c_char,
) -> ucs_status_t {
    status(|| vfs::add_link(owner.addr(), target.addr(), &unsafe { lossy(path) }))
}

#[unsafe(export_name = "ucxrs_vfs_add_file")]
unsafe extern "C" fn add_file(
    owner: *mut c_void,
    read: ucs_vfs_file_read_cb_t,
    write: ucs_vfs_file_write_cb_t,
    argument: *mut c_void,
    number: u64,
    path: *const c_char,
) -> ucs_status_t {
    let [owner, argument] = [owner, argument].map(<*mut c_void>::expose_provenance);
    status(|| unsafe {
        let read = read.ok_or(Error::InvalidParam)?;
        let read: Read = Box::new(move || {
            let mut buffer = ucs_string_buffer_t::default();
            read(pointer(owner), &mut buffer, pointer(argument), number);
            let text = lossy(ucs_string_buffer_cstr(Some(&buffer))).into_owned();
            ucs_string_buffer_cleanup(Some(&mut buffer));
            text
        });
        let write = write.map(|write| -> Write {
            Box::new(move |text| {
                let terminated = CString::new(text).or(Err(Error::InvalidParam))?;
                result_of(write(
                    pointer(owner),
                    terminated.as_ptr(),
                    text.len(),
                    pointer(argument),
                    number,
                ))
            })
        });
        vfs::add_file(owner, &lossy(path), read, write)
    })
}

/// Removes the directory of `obj`, with all that is in it. None of its callbacks runs afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_vfs_obj_remove(obj: *mut c_void) {
    vfs::remove(obj.addr());
}

/// Has `refresh_cb` run before the next look at the files.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_obj_set_dirty(obj: *mut c_void, refresh_cb: ucs_vfs_refresh_cb_t) {
    if let Some(refresh) = refresh_cb {
        let object = obj.expose_provenance();
        vfs::mark_stale(
            object,
            Box::new(move || unsafe { refresh(pointer(object)) }),
        );
    }
}

fn names_in(directory: &str) -> Vec<String> {
    let depth = directory.split('/').filter(|name| !name.is_empty()).count();
    let paths = vfs::paths_below(directory).into_iter();
    let children = paths.filter(|path| path.matches('/').count() == depth);
    children
        .filter_map(|path| Some(path.rsplit('/').next()?.to_owned()))
        .collect()
}

/// Describes what is at `path`, or returns `UCS_ERR_NO_ELEM`, as the calls below do too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_path_get_info(
    path: *const c_char,
    info: *mut ucs_vfs_path_info_t,
) -> ucs_status_t {
    status(|| unsafe {
        let path = lossy(path);
        let (size, mode) = match vfs::find(&path)? {
            Node::Parent | Node::Object(_) => (names_in(&path).len(), libc::S_IFDIR | 0o500),
            Node::Link(target) => (
                vfs::relative_target(&path, &target).len(),
                libc::S_IFLNK | 0o777,
            ),
            Node::File(file) => (
                vfs::read(&path)?.len(),
                libc::S_IFREG | if file.1.is_some() { 0o600 } else { 0o400 },
            ),
        };
        let mode = mode as c_int;
        store(info, ucs_vfs_path_info_t { size, mode });
        Ok(())
    })
}

/// Appends the text of a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_path_read_file(
    path: *const c_char,
    strb: Option<&mut ucs_string_buffer_t>,
) -> ucs_status_t {
    status(|| unsafe {
        append(
            strb.ok_or(Error::InvalidParam)?,
            vfs::read(&lossy(path))?.as_bytes(),
        );
        Ok(())
    })
}

/// Gives a file this text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_path_write_file(
    path: *const c_char,
    buffer: *const c_char,
    size: usize,
) -> ucs_status_t {
    status(|| unsafe {
        vfs::write(
            &lossy(path),
            &String::from_utf8_lossy(data(buffer.cast(), size)),
        )
    })
}

/// Gives `dir_cb` the name of each entry of a directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_path_list_dir(
    path: *const c_char,
    dir_cb: ucs_vfs_list_dir_cb_t,
    arg: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe {
        let (path, callback) = (lossy(path), dir_cb.ok_or(Error::InvalidParam)?);
        let (Node::Parent | Node::Object(_)) = vfs::find(&path)? else {
            return Err(Error::NoElem);
        };
        for name in names_in(&path).into_iter().flat_map(CString::new) {
            callback(name.as_ptr(), arg);
        }
        Ok(())
    })
}

/// Appends the target of a link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_vfs_path_get_link(
    path: *const c_char,
    strb: Option<&mut ucs_string_buffer_t>,
) -> ucs_status_t {
    status(|| unsafe {
        let path = lossy(path);
        let Node::Link(target) = vfs::find(&path)? else {
            return Err(Error::NoElem);
        };
        append(
            strb.ok_or(Error::InvalidParam)?,
            vfs::relative_target(&path, &target).as_bytes(),
        );
        Ok(())
    })
}
