//! Atomic operations, on words of either width.

use std::ffi::c_uint;

use ucx_abi::*;
use ucx_ucs::{Error, Result};
use ucx_uct::iface::{Progress, Remote};
use ucx_uct::md::Atomic;

use super::{completing, started};
use crate::convert::required;
use crate::uct::memory::remote;
use crate::uct::objects::Ep;

pub(super) trait Word: Copy + Into<u64> + TryFrom<u64> + 'static {}

impl Word for u32 {}
impl Word for u64 {}

/// The operation `opcode`, if that is at most `last`.
#[inline]
fn describe<W: Word>(
    opcode: c_uint,
    last: uct_atomic_op_t,
    operand: W,
    compare: W,
) -> Result<Atomic> {
    let op = Atomic::OPS.get(opcode as usize).filter(|_| opcode <= last);
    Ok(Atomic {
        op: *op.ok_or(Error::Unsupported)?,
        width: size_of::<W>() as u8,
        operand: operand.into(),
        compare: compare.into(),
    })
}

#[inline]
unsafe fn fetching<W: Word>(
    ep: uct_ep_h,
    at: Remote<'_>,
    atomic: Atomic,
    result: *mut W,
    comp: *mut uct_completion_t,
) -> Result<Progress> {
    required(result)?;
    unsafe {
        let store = move |old: u64| _ = W::try_from(old).map(|old| result.write_unaligned(old));
        let complete = completing(comp);
        let done = move |outcome: Result<u64>| complete(outcome.inspect(|&old| store(old)));
        let (mut interface, id) = Ep::at(ep).begin()?;
        let progress = interface.atomic(id, at, atomic, Some(done))?;
        if let Progress::Done(old) = progress {
            store(old);
        }
        Ok(progress)
    }
}

pub(super) unsafe extern "C" fn post<W: Word>(
    ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    remote_addr: u64,
    rkey: uct_rkey_t,
) -> ucs_status_t {
    started(|| unsafe {
        let atomic = describe(opcode, UCT_ATOMIC_OP_XOR, value, value)?;
        let (mut interface, id) = Ep::at(ep).begin()?;
        interface.atomic(id, remote(remote_addr, rkey)?, atomic, None::<fn(_)>)
    })
}

pub(super) unsafe extern "C" fn fetch<W: Word>(
    ep: uct_ep_h,
    opcode: c_uint,
    value: W,
    result: *mut W,
    remote_addr: u64,
    rkey: uct_rkey_t,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    started(|| unsafe {
        let atomic = describe(opcode, UCT_ATOMIC_OP_SWAP, value, value)?;
        fetching(ep, remote(remote_addr, rkey)?, atomic, result, comp)
    })
}

pub(super) unsafe extern "C" fn compare_swap<W: Word>(
    ep: uct_ep_h,
    compare: W,
    swap: W,
    remote_addr: u64,
    rkey: uct_rkey_t,
    result: *mut W,
    comp: *mut uct_completion_t,
) -> ucs_status_t {
    started(|| unsafe {
        let atomic = describe(UCT_ATOMIC_OP_CSWAP, UCT_ATOMIC_OP_CSWAP, swap, compare)?;
        fetching(ep, remote(remote_addr, rkey)?, atomic, result, comp)
    })
}
