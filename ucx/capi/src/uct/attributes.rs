//! What domains and interfaces say that they can do. The tables of operations follow the same
//! properties of the component.

use ucx_abi::*;
use ucx_uct::iface::{Component, Interface, MAX_DATA, Md, Reach};

use crate::convert::fixed_name;

/// The most entries in a list of buffers.
pub(super) const MAX_IOV: usize = 16;

const HOST_MEMORY: u64 = 1 << UCS_MEMORY_TYPE_HOST;

/// The bits whose condition holds.
pub(super) fn bits<const N: usize>(choices: [(u64, bool); N]) -> u64 {
    (choices.into_iter()).fold(0, |all, (bits, holds)| if holds { all | bits } else { all })
}

pub(super) fn of_domain(md: &Md) -> uct_md_attr_t {
    let (component, reach) = (md.component, md.component.reach);
    let reached = (md.memory_types().into_iter()).fold(0, |all, kind| all | 1 << kind);
    let detected = bits([(reached & !HOST_MEMORY, md.allocating_gpu().is_some())]);
    let allocated = detected | bits([(HOST_MEMORY, reach == Reach::Mapping)]);
    let mut attr = uct_md_attr_t {
        cap: uct_md_cap {
            max_alloc: bits([(isize::MAX as u64, allocated != 0)]),
            max_reg: if component.registers() { usize::MAX } else { 0 },
            flags: bits([
                (UCT_MD_FLAG_NEED_RKEY, reach != Reach::GpuCopy),
                (UCT_MD_FLAG_NEED_MEMH, reach == Reach::Hca),
                (UCT_MD_FLAG_ADVISE, md.gpu.is_none()),
                (UCT_MD_FLAG_ALLOC, allocated != 0),
                (UCT_MD_FLAG_FIXED, reach == Reach::Mapping),
                (UCT_MD_FLAG_REG, component.registers()),
                (UCT_MD_FLAG_RKEY_PTR, component.has_pointers()),
            ]),
            reg_mem_types: bits([(reached, component.registers())]),
            detect_mem_types: detected,
            alloc_mem_types: allocated,
            access_mem_types: reached,
        },
        component_name: fixed_name(component.name),
        rkey_packed_size: component.rkey_len(),
        ..Default::default()
    };
    // Any CPU may use any domain.
    attr.local_cpus.ucs_bits.fill(!0);
    attr
}

/// What an operation costs, in seconds and in bytes a second.
pub(super) struct Estimate {
    pub(super) latency: ucs_linear_func_t,
    pub(super) overhead: f64,
    pub(super) bandwidth: uct_ppn_bandwidth_t,
}

impl Estimate {
    pub(super) fn of(interface: &Interface, is_copied: bool) -> Self {
        let cost = interface.cost(is_copied);
        let latency = cost.map_or(0.0, |cost| f64::from(cost.latency) * 1e-9);
        Self {
            latency: ucs_linear_func_t { c: latency, m: 0.0 },
            // Most of the latency is the CPU's own work.
            overhead: latency / 2.0,
            bandwidth: uct_ppn_bandwidth_t {
                dedicated: 0.0,
                shared: cost.map_or(0.0, |cost| f64::from(cost.bandwidth) * 1e6),
            },
        }
    }
}

pub(super) fn of_interface(component: &Component, interface: &Interface) -> uct_iface_attr_t {
    let (has_messages, has_pointers) = (component.has_messages(), component.has_pointers());
    let has_shorts = has_pointers || component.reach == Reach::GpuCopy;
    let estimate = Estimate::of(interface, false);
    let mut attr = uct_iface_attr_t {
        device_addr_len: interface.device_address().len(),
        iface_addr_len: interface.address().len(),
        latency: estimate.latency,
        overhead: estimate.overhead,
        bandwidth: estimate.bandwidth,
        max_num_eps: usize::MAX,
        dev_num_paths: 1,
        ctl_device: UCS_SYS_DEVICE_ID_UNKNOWN,
        ..Default::default()
    };
    if component.is_network() {
        attr.ep_addr_len = attr.iface_addr_len;
    }

    let cap = &mut attr.cap;
    cap.flags = bits([
        (ALWAYS, true),
        (WITH_MESSAGES, has_messages),
        (
            UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_GET_SHORT,
            has_shorts,
        ),
        (
            UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY,
            component.registers(),
        ),
        (
            UCT_IFACE_FLAG_ERRHANDLE_REMOTE_MEM,
            component.reach != Reach::GpuCopy,
        ),
        (
            UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE,
            !component.is_loopback(),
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
        max_zcopy: if component.registers() { usize::MAX } else { 0 },
        opt_zcopy_align: 1,
        align_mtu: 1,
        max_iov: MAX_IOV,
    };
    cap.get = cap.put;
    if has_messages {
        (cap.put.max_short, cap.put.max_bcopy) = (MAX_DATA, MAX_DATA);
        cap.get.max_bcopy = if has_pointers { usize::MAX } else { MAX_DATA };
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
    if has_shorts {
        (cap.put.max_short, cap.get.max_short) = (u32::MAX as usize, u32::MAX as usize);
    }
    attr
}

const ALWAYS: u64 = UCT_IFACE_FLAG_PENDING
    | UCT_IFACE_FLAG_CONNECT_TO_IFACE
    | UCT_IFACE_FLAG_CB_SYNC
    | UCT_IFACE_FLAG_EP_CHECK;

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
