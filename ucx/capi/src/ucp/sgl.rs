//! The two lists of a put whose datatype is `ucp_dt_make_sgl()`.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_ucp::{Remote, Source};
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

use super::rma::remote;
use crate::convert::{borrow, field, try_collect};

fn refuse(what: &str) -> Error {
    tracing::error!("a put with ucp_dt_make_sgl() needs {what}");
    Error::InvalidParam
}

/// Entry `$index` of one of a list's arrays. `None` if the array is not selected, or is null.
macro_rules! entry {
    ($list:ident . $array:ident [$index:expr] if $bit:ident) => {
        field!($list.$array if $bit).filter(|array| !array.is_null()).map(|array| *array.add($index))
    };
}

/// A put for each element that has bytes. The blocks of a strided one land side by side.
///
/// # Safety
/// The arguments must be as for `ucp_put_nbx`, and the keys outlive the result.
pub(super) unsafe fn puts<'a>(
    buffer: *const c_void,
    count: usize,
    param: *const ucp_request_param_t,
) -> Result<Vec<(Source, Remote<'a>)>> {
    unsafe {
        let local = buffer.cast::<ucp_dt_local_sgl_t>();
        let far = field!(param.remote if UCP_OP_ATTR_FIELD_REMOTE in op_attr_mask)
            .map_or(std::ptr::null(), |list| list.cast::<ucp_dt_remote_sgl_t>());
        let far_type =
            field!(param.remote_datatype if UCP_OP_ATTR_FIELD_REMOTE_DATATYPE in op_attr_mask);
        let far_count =
            field!(param.remote_count if UCP_OP_ATTR_FIELD_REMOTE_COUNT in op_attr_mask);
        if local.is_null()
            || far.is_null()
            || far_type != Some(UCP_DATATYPE_SGL)
            || far_count != Some(count)
        {
            return Err(refuse("a local and a remote list with the same count"));
        }
        let mut puts = Vec::new();
        puts.try_reserve_exact(count).or(Err(Error::NoMemory))?;
        for index in 0..count {
            let (Some(mut start), Some(len), Some(address), Some(key)) = (
                entry!(local.buffers[index] if UCP_DT_LOCAL_SGL_FIELD_BUFFERS),
                entry!(local.lengths[index] if UCP_DT_LOCAL_SGL_FIELD_LENGTHS),
                entry!(far.remote_addrs[index] if UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS),
                entry!(far.rkeys[index] if UCP_DT_REMOTE_SGL_FIELD_RKEYS),
            ) else {
                return Err(refuse("buffers, lengths, remote_addrs and rkeys"));
            };
            if let Some(Ok(memory)) =
                entry!(local.memhs[index] if UCP_DT_LOCAL_SGL_FIELD_MEMHS).map(|memh| borrow(memh))
            {
                start = memory.locate(start.cast()).cast();
            }
            let blocks = entry!(local.counts[index] if UCP_DT_LOCAL_SGL_FIELD_COUNTS).unwrap_or(1);
            let stride =
                entry!(local.strides[index] if UCP_DT_LOCAL_SGL_FIELD_STRIDES).unwrap_or(0);
            let total = len.checked_mul(blocks).ok_or(Error::InvalidParam)?;
            if entry!(far.lengths[index] if UCP_DT_REMOTE_SGL_FIELD_LENGTHS)
                .is_some_and(|far_len| far_len != total)
            {
                return Err(refuse(
                    "the same number of bytes on both sides of each element",
                ));
            }
            if total > 0 {
                let block = |block: usize| {
                    Span::from_raw(
                        start.cast::<u8>().wrapping_add(block.wrapping_mul(stride)),
                        len,
                    )
                };
                puts.push((
                    Source::iov(try_collect((0..blocks).map(block))?)?,
                    remote(address, key)?,
                ));
            }
        }
        Ok(puts)
    }
}
