//! Interfaces and endpoints.

use std::ffi::c_int;

use ucx_abi::*;
use ucx_ucs::Result;
use ucx_ucs::span::Span;
use ucx_uct::iface::DEVICE_ADDRESS_LEN;

use crate::convert::{answer, field, required};
use crate::result::status;
use crate::uct::attributes::Estimate;
use crate::uct::config::write_string;
use crate::uct::objects::{Ep, Iface, unbounded};

/// # Safety
/// As for [`unbounded`]. A `len` is how much there is at most.
unsafe fn address<'a, T>(start: Option<*const T>, len: Option<usize>) -> Option<Span<'a>> {
    let start = start.filter(|start| !start.is_null())?;
    Some(unsafe { unbounded(start.cast()) }.take(len.unwrap_or(usize::MAX)))
}

/// Like `uct_iface_is_reachable`, and it says why not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_is_reachable_v2(
    iface: uct_iface_h,
    params: *const uct_iface_is_reachable_params_t,
) -> c_int {
    let answer = || unsafe {
        required(params)?;
        let (iface, _held) = Iface::enter(iface)?;
        let interface = iface.interface()?;
        let device = address(
            field!(params.device_addr if UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR),
            field!(params.device_addr_length if UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR_LENGTH),
        );
        let peer = address(
            field!(params.iface_addr if UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR),
            field!(params.iface_addr_length if UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR_LENGTH),
        );
        let scope = field!(params.scope if UCT_IFACE_IS_REACHABLE_FIELD_SCOPE);
        let check = || {
            let mut device = device.ok_or("device_addr is not set")?;
            interface.check_reach(device, peer)?;
            let is_ours = device.pop::<DEVICE_ADDRESS_LEN>() == Some(interface.device_address());
            match is_ours || scope != Some(UCT_IFACE_REACHABILITY_SCOPE_DEVICE) {
                true => Ok(()),
                false => Err("the peer is on another device".to_owned()),
            }
        };
        let why_not = check().err();
        let text = field!(params.info_string if UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING);
        let room =
            field!(params.info_string_length if UCT_IFACE_IS_REACHABLE_FIELD_INFO_STRING_LENGTH);
        if let Some((text, room)) = text.zip(room) {
            _ = write_string(text, room, why_not.as_deref().unwrap_or_default());
        }
        Result::<_>::Ok(why_not.is_none())
    };
    (answer() == Ok(true)).into()
}

/// Returns whether the endpoint leads to the interface that `iface_addr` or `ep_addr` names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_ep_is_connected(
    ep: uct_ep_h,
    params: *const uct_ep_is_connected_params_t,
) -> c_int {
    let answer = || unsafe {
        required(params).and(required(ep))?;
        // A client or a server has no interface.
        if crate::uct::connection::is_connection(ep) {
            return Ok(false);
        }
        let (iface, _held) = Iface::enter((*ep).iface)?;
        let interface = iface.interface()?;
        let device = address(
            field!(params.device_addr if UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR),
            None,
        );
        let peer = address(
            field!(params.ep_addr if UCT_EP_IS_CONNECTED_FIELD_EP_ADDR),
            None,
        )
        .filter(|_| iface.component.is_network())
        .or(address(
            field!(params.iface_addr if UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR),
            None,
        ));
        Result::<_>::Ok(
            device.is_none_or(|device| interface.check_reach(device, None).is_ok())
                && peer.is_some_and(|peer| interface.is_connected(Ep::at(ep).id, peer)),
        )
    };
    (answer() == Ok(true)).into()
}

/// Fills the fields that `perf_attr->field_mask` selects. The figures depend only on whether the
/// operation's data passes through the transport's buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_estimate_perf(
    iface: uct_iface_h,
    perf_attr: *mut uct_perf_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(perf_attr)?;
        let ((iface, _held), attr) = (Iface::enter(iface)?, perf_attr);
        let operation = field!(attr.operation if UCT_PERF_ATTR_FIELD_OPERATION);
        let is_copied = !matches!(
            operation,
            None | Some(UCT_EP_OP_PUT_ZCOPY | UCT_EP_OP_GET_ZCOPY)
        );
        let it = Estimate::of(&*iface.interface()?, is_copied);
        answer!(attr.send_pre_overhead if UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD => it.overhead);
        answer!(attr.send_post_overhead if UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD => 0.0);
        answer!(attr.recv_overhead if UCT_PERF_ATTR_FIELD_RECV_OVERHEAD => it.overhead);
        answer!(attr.bandwidth if UCT_PERF_ATTR_FIELD_BANDWIDTH => it.bandwidth);
        answer!(attr.path_bandwidth if UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH => it.bandwidth);
        answer!(attr.latency if UCT_PERF_ATTR_FIELD_LATENCY => it.latency);
        answer!(attr.max_inflight_eps if UCT_PERF_ATTR_FIELD_MAX_INFLIGHT_EPS => usize::MAX);
        answer!(attr.flags if UCT_PERF_ATTR_FIELD_FLAGS => 0);
        Ok(())
    })
}
