//! What domains and interfaces say that they can do. The tables of operations follow the same
//! properties of the component.

use ucx_abi::*;
use ucx_uct::iface::{Component, Interface, MAX_DATA, RKEY_LEN, Reach};

use crate::convert::fixed_name;

/// The most entries in a list of buffers.
pub(super) const MAX_IOV: usize = 16;

const HOST_MEMORY: u64 = 1 << UCS_MEMORY_TYPE_HOST;

/// The bits whose condition holds.
pub(super) fn bits<const N: usize>(choices: [(u64, bool); N]) -> u64 {
    (choices.into_iter()).fold(0, |all, (bits, holds)| if holds { all | bits } else { all })
}

pub(super) fn of_domain(component: &Component) -> uct_md_attr_t {
    let allocates = component.reach == Reach::Mapping;
    let mut attr = uct_md_attr_t {
        cap: uct_md_cap {
            max_alloc: bits([(isize::MAX as u64, allocates)]),
            max_reg: if allocates { 0 } else { usize::MAX },
            flags: bits([
                (UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_ADVISE, true),
                (UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_FIXED, allocates),
                (UCT_MD_FLAG_REG, !allocates),
                (UCT_MD_FLAG_RKEY_PTR, component.has_pointers()),
            ]),
            reg_mem_types: bits([(HOST_MEMORY, !allocates)]),
            detect_mem_types: 0,
            alloc_mem_types: bits([(HOST_MEMORY, allocates)]),
            access_mem_types: HOST_MEMORY,
        },
        component_name: fixed_name(component.name),
        rkey_packed_size: RKEY_LEN,
        ..Default::default()
    };
    // No domain is nearer to some CPUs than to others.
    attr.local_cpus.ucs_bits.fill(!0);
    attr
}

pub(super) fn of_interface(component: &Component, interface: &Interface) -> uct_iface_attr_t {
    let (has_messages, has_pointers) = (component.has_messages(), component.has_pointers());
    let cost = interface.cost();
    let mut attr = uct_iface_attr_t {
        device_addr_len: interface.device_address().len(),
        iface_addr_len: interface.address().len(),
        max_num_eps: usize::MAX,
        dev_num_paths: 1,
        ctl_device: UCS_SYS_DEVICE_ID_UNKNOWN,
        ..Default::default()
    };
    attr.latency.c = cost.map_or(0.0, |cost| f64::from(cost.latency) * 1e-9);
    attr.bandwidth.shared = cost.map_or(0.0, |cost| f64::from(cost.bandwidth) * 1e6);
    // Most of the latency is the CPU's own work.
    attr.overhead = attr.latency.c / 2.0;
    if component.is_network() {
        attr.ep_addr_len = attr.iface_addr_len;
    }

    let cap = &mut attr.cap;
    cap.flags = bits([
        (ALWAYS, true),
        (WITH_MESSAGES, has_messages),
        (UCT_IFACE_FLAG_GET_SHORT, has_pointers),
        (
            UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE,
            component.reach != Reach::Own,
        ),
        (
            UCT_IFACE_FLAG_CONNECT_TO_EP | UCT_IFACE_FLAG_INTER_NODE,
            component.is_network(),
        ),
    ]);
    cap.event_flags = bits([(EVENTS, component.has_events())]);
    cap.put = uct_access_limits {
        max_short: 0,
        max_bcopy: 0,
        min_zcopy: 0,
        max_zcopy: usize::MAX,
        opt_zcopy_align: 1,
        align_mtu: 1,
        max_iov: MAX_IOV,
    };
    cap.get = cap.put;
    if has_messages {
        (cap.put.max_short, cap.put.max_bcopy) = (MAX_DATA, MAX_DATA);
        cap.get.max_bcopy = cap.get.max_zcopy;
        cap.am = uct_am_limits {
            max_short: MAX_DATA,
            max_bcopy: MAX_DATA,
            min_zcopy: 0,
            max_zcopy: MAX_DATA,
            opt_zcopy_align: 1,
            align_mtu: 1,
            max_hdr: MAX_DATA,
            max_iov: MAX_IOV,
        };
        cap.atomic32 = uct_atomic_ops {
            op_flags: (1 << UCT_ATOMIC_OP_SWAP) - 1,
            fop_flags: (1 << UCT_ATOMIC_OP_LAST) - 1,
        };
        cap.atomic64 = cap.atomic32;
    }
    if has_pointers {
        (cap.put.max_short, cap.get.max_short) = (u32::MAX as usize, u32::MAX as usize);
    }
    attr
}

const ALWAYS: u64 = UCT_IFACE_FLAG_PUT_ZCOPY
    | UCT_IFACE_FLAG_GET_ZCOPY
    | UCT_IFACE_FLAG_PENDING
    | UCT_IFACE_FLAG_CONNECT_TO_IFACE
    | UCT_IFACE_FLAG_CB_SYNC
    | UCT_IFACE_FLAG_EP_CHECK
    | UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM;

const WITH_MESSAGES: u64 = UCT_IFACE_FLAG_AM_SHORT
    | UCT_IFACE_FLAG_AM_BCOPY
    | UCT_IFACE_FLAG_AM_ZCOPY
    | UCT_IFACE_FLAG_PUT_SHORT
    | UCT_IFACE_FLAG_PUT_BCOPY
    | UCT_IFACE_FLAG_GET_BCOPY
    | UCT_IFACE_FLAG_ATOMIC_CPU
    | UCT_IFACE_FLAG_PUT_AM_ORDER
    | UCT_IFACE_FLAG_ERRHANDLE_AM_ID;

const EVENTS: u64 =
    UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
