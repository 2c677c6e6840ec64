//! What upstream's tools import from a header that it does not install.

use std::ffi::c_void;

use ucx_abi::*;

use super::{attributes, uct_md_mkey_pack};
use crate::convert::{answer, borrow, field, fixed_name, required};
use crate::result::status;

/// Like `uct_md_query`, for the fields that `md_attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_query_v2(
    md: uct_md_h,
    md_attr: *mut uct_md_attr_v2_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(md_attr)?;
        let (component, attr) = (borrow(md)?.component, md_attr);
        let known = attributes::of_domain(component);
        let cap = known.cap;
        answer!(attr.max_alloc if UCT_MD_ATTR_FIELD_MAX_ALLOC => cap.max_alloc);
        answer!(attr.max_reg if UCT_MD_ATTR_FIELD_MAX_REG => cap.max_reg);
        answer!(attr.flags if UCT_MD_ATTR_FIELD_FLAGS => cap.flags);
        answer!(attr.reg_mem_types if UCT_MD_ATTR_FIELD_REG_MEM_TYPES => cap.reg_mem_types);
        answer!(attr.reg_nonblock_mem_types if UCT_MD_ATTR_FIELD_REG_NONBLOCK_MEM_TYPES => cap.reg_mem_types);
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
        answer!(attr.global_id if UCT_MD_ATTR_FIELD_GLOBAL_ID => fixed_name(component.name));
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
