//! Domains, memory and keys.

use std::ffi::{c_int, c_uint, c_void};

use ucx_abi::*;
use ucx_ucs::Error;
use ucx_ucs::status::result_of;
use ucx_uct::iface::Reach;

use crate::convert::{answer, borrow, field, fixed_name, required};
use crate::result::status;
use crate::uct::memory::remote;
use crate::uct::{attributes, uct_md_mem_dereg, uct_md_mem_reg, uct_md_mkey_pack, uct_rkey_unpack};

/// Like `uct_md_query`, for the fields that `md_attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_v2(
    md: uct_md_h,
    md_attr: *mut uct_md_attr_v2_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(md_attr)?;
        let (md, attr) = (borrow(md)?, md_attr);
        let known = attributes::of_domain(md);
        let cap = known.cap;
        let pins = md.component.reach == Reach::Hca || md.gpu.is_some();
        answer!(attr.max_alloc if UCT_MD_ATTR_FIELD_MAX_ALLOC => cap.max_alloc);
        answer!(attr.max_reg if UCT_MD_ATTR_FIELD_MAX_REG => cap.max_reg);
        answer!(attr.flags if UCT_MD_ATTR_FIELD_FLAGS => cap.flags);
        answer!(attr.reg_mem_types if UCT_MD_ATTR_FIELD_REG_MEM_TYPES => cap.reg_mem_types);
        answer!(attr.reg_nonblock_mem_types if UCT_MD_ATTR_FIELD_REG_NONBLOCK_MEM_TYPES => if pins { 0 } else { cap.reg_mem_types });
        answer!(attr.cache_mem_types if UCT_MD_ATTR_FIELD_CACHE_MEM_TYPES => cap.access_mem_types);
        answer!(attr.gva_mem_types if UCT_MD_ATTR_FIELD_GVA_MEM_TYPES => 0);
        answer!(attr.detect_mem_types if UCT_MD_ATTR_FIELD_DETECT_MEM_TYPES => cap.detect_mem_types);
        answer!(attr.alloc_mem_types if UCT_MD_ATTR_FIELD_ALLOC_MEM_TYPES => cap.alloc_mem_types);
        answer!(attr.access_mem_types if UCT_MD_ATTR_FIELD_ACCESS_MEM_TYPES => cap.access_mem_types);
        answer!(attr.dmabuf_mem_types if UCT_MD_ATTR_FIELD_DMABUF_MEM_TYPES => 0);
        answer!(attr.reg_cost if UCT_MD_ATTR_FIELD_REG_COST => known.reg_cost);
        answer!(attr.component_name if UCT_MD_ATTR_FIELD_COMPONENT_NAME => known.component_name);
        answer!(attr.rkey_packed_size if UCT_MD_ATTR_FIELD_RKEY_PACKED_SIZE => known.rkey_packed_size);
        answer!(attr.local_cpus if UCT_MD_ATTR_FIELD_LOCAL_CPUS => known.local_cpus);
        answer!(attr.exported_mkey_packed_size if UCT_MD_ATTR_FIELD_EXPORTED_MKEY_PACKED_SIZE => 0);
        answer!(attr.global_id if UCT_MD_ATTR_FIELD_GLOBAL_ID => fixed_name(md.name));
        answer!(attr.reg_alignment if UCT_MD_ATTR_FIELD_REG_ALIGNMENT => 1);
        answer!(attr.required_mem_flags if UCT_MD_ATTR_FIELD_REQUIRED_MEM_FLAGS => 0);
        Ok(())
    })
}

/// Like `uct_md_mkey_pack`. The key covers all of the handle's memory, and no flag is supported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mkey_pack_v2(
    md: uct_md_h,
    memh: uct_mem_h,
    _address: *mut c_void,
    _length: usize,
    params: *const uct_md_mkey_pack_params_t,
    mkey_buffer: *mut c_void,
) -> ucs_status_t {
    if params.is_null() {
        return UCS_ERR_INVALID_PARAM;
    }
    unsafe {
        match field!(params.flags if UCT_MD_MKEY_PACK_FIELD_FLAGS) {
            None | Some(0) => uct_md_mkey_pack(md, memh, mkey_buffer),
            Some(_) => UCS_ERR_UNSUPPORTED,
        }
    }
}

/// Like `uct_md_mem_reg`. The address alone says what memory it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_reg_v2(
    md: uct_md_h,
    address: *mut c_void,
    length: usize,
    params: *const uct_md_mem_reg_params_t,
    memh_p: *mut uct_mem_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params)?;
        let flags = field!(params.flags if UCT_MD_MEM_REG_FIELD_FLAGS);
        let flags = flags.map_or(UCT_MD_MEM_ACCESS_ALL, |flags| flags as c_uint);
        result_of(uct_md_mem_reg(md, address, length, flags, memh_p))
    })
}

/// Like `uct_md_mem_dereg`. No flag is supported, since no domain has `UCT_MD_FLAG_INVALIDATE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_dereg_v2(
    md: uct_md_h,
    params: *const uct_md_mem_dereg_params_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(params)?;
        let memh = field!(params.memh if UCT_MD_MEM_DEREG_FIELD_MEMH);
        match field!(params.flags if UCT_MD_MEM_DEREG_FIELD_FLAGS) {
            None | Some(0) => result_of(uct_md_mem_dereg(md, memh.ok_or(Error::InvalidParam)?)),
            Some(_) => Err(Error::Unsupported),
        }
    })
}

/// Like `uct_rkey_unpack`. The key serves every device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_unpack_v2(
    component: uct_component_h,
    rkey_buffer: *const c_void,
    _params: *const uct_rkey_unpack_params_t,
    rkey_ob: *mut uct_rkey_bundle_t,
) -> ucs_status_t {
    unsafe { uct_rkey_unpack(component, rkey_buffer, rkey_ob) }
}

/// Orders two unpacked keys. `*result` is 0 if they are of the same handle, and else -1 or 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_rkey_compare(
    _component: uct_component_h,
    rkey1: uct_rkey_t,
    rkey2: uct_rkey_t,
    params: *const uct_rkey_compare_params_t,
    result: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe {
        required(result)?;
        (params.as_ref().filter(|it| it.field_mask == 0)).ok_or(Error::InvalidParam)?;
        let (first, second) = (remote(0, rkey1)?.rkey, remote(0, rkey2)?.rkey);
        result.write(first.desc.cmp(&second.desc) as c_int);
        Ok(())
    })
}
