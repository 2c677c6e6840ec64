//! Datatypes.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_ucp::GenericType;
use ucx_ucs::Error;

use crate::convert::{
    answer, contiguous_len, field, generic_of, required, room_for_handle, source,
};
use crate::result::{quietly, status};

/// Creates a datatype that your functions pack and unpack. They get `context`, and must not call
/// into the worker that runs them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_create_generic(
    ops: *const ucp_generic_dt_ops_t,
    context: *mut c_void,
    datatype_p: *mut ucp_datatype_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(ops).and(required(datatype_p))?;
        room_for_handle()?;
        let generic = Box::into_raw(Box::new(GenericType::new(*ops, context)));
        datatype_p.write(generic as ucp_datatype_t | UCP_DATATYPE_GENERIC);
        Ok(())
    })
}

/// Destroys a datatype. Operations that have started with it go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_destroy(datatype: ucp_datatype_t) {
    quietly(|| unsafe {
        if datatype & UCP_DATATYPE_CLASS_MASK == UCP_DATATYPE_GENERIC {
            required(generic_of(datatype))?;
            drop(Box::from_raw(generic_of(datatype)));
        }
        Ok(())
    });
}

/// Tells the packed size of `attr->count` elements, or of one. A datatype that is not contiguous
/// needs `attr->buffer` for that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucp_dt_query(
    datatype: ucp_datatype_t,
    attr: *mut ucp_datatype_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(attr)?;
        let count = field!(attr.count if UCP_DATATYPE_ATTR_FIELD_COUNT).unwrap_or(1);
        let buffer = field!(attr.buffer if UCP_DATATYPE_ATTR_FIELD_BUFFER);
        answer!(attr.packed_size if UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE => match datatype & UCP_DATATYPE_CLASS_MASK {
            UCP_DATATYPE_CONTIG => contiguous_len(datatype, count)?,
            _ => source(buffer.ok_or(Error::InvalidParam)?, count, datatype)?.remaining(),
        });
        Ok(())
    })
}
