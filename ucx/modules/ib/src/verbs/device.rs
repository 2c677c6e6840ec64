//! Devices, their ports, and the paths from a port to others.

use std::ffi::CStr;
use std::io;
use std::sync::Arc;

use ucx_rdma_sys::{self as sys, call};
use ucx_ucs::config::Config;

use super::{Owned, checked, with_next_hop};
use crate::addressing::{self, Gid, Layer};
use crate::wire::PortAddress;

/// The devices that the library knows.
pub(super) struct List(*mut *mut sys::ibv_device, usize);

impl List {
    pub(super) fn new() -> io::Result<Self> {
        let mut len = 0;
        // SAFETY: the argument is writable.
        let devices = unsafe { call!(ucx_verbs.ibv_get_device_list(&mut len)) };
        match devices.is_null() {
            true => Err(io::Error::last_os_error()),
            false => Ok(Self(devices, len as usize)),
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = (String, *mut sys::ibv_device)> {
        (0..self.1).map(|index| {
            // SAFETY: the list has that many devices, and each has a name.
            let (name, device) = unsafe {
                let device = *self.0.add(index);
                (
                    CStr::from_ptr(call!(ucx_verbs.ibv_get_device_name(device))),
                    device,
                )
            };
            (name.to_string_lossy().into_owned(), device)
        })
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: devices that were opened stay valid without their devices.
        unsafe { call!(ucx_verbs.ibv_free_device_list(self.0)) };
    }
}

/// An open HCA.
pub struct Device {
    pub(super) context: Owned<sys::ibv_context>,
    pub limits: sys::ibv_device_attr,
    /// Whether reliable connections can read and write memory that is not pinned.
    pub pages_on_demand: bool,
    /// iWARP and EFA lack the QPs that are used here.
    is_infiniband: bool,
}

impl Device {
    /// Opens each device whose name `is_wanted`.
    pub fn open_all(
        is_wanted: impl Fn(&str) -> bool,
    ) -> io::Result<Vec<(String, io::Result<Arc<Self>>)>> {
        let devices = List::new()?;
        let wanted = devices.names().filter(|(name, _)| is_wanted(name));
        Ok(wanted.map(|(name, raw)| (name, Self::open(raw))).collect())
    }

    fn open(raw: *mut sys::ibv_device) -> io::Result<Arc<Self>> {
        // SAFETY: the device's list is alive.
        let (kind, context) =
            unsafe { ((*raw).transport_type, call!(ucx_verbs.ibv_open_device(raw))) };
        let mut device = Self {
            context: Owned::new("open the device", context)?,
            limits: Default::default(),
            pages_on_demand: false,
            is_infiniband: kind == sys::IBV_TRANSPORT_IB,
        };
        let mut all = sys::ibv_device_attr_ex::default();
        // SAFETY: the context is open, and the attributes are writable.
        let code = unsafe { sys::ucx_query_device_ex(context, &mut all) };
        checked("query the device", code)?;
        let needed = sys::IBV_ODP_SUPPORT_READ | sys::IBV_ODP_SUPPORT_WRITE;
        device.limits = all.orig_attr;
        device.pages_on_demand = all.odp_caps.general_caps & u64::from(sys::IBV_ODP_SUPPORT) != 0
            && all.odp_caps.per_transport_caps.rc_odp_caps & needed == needed;
        Ok(Arc::new(device))
    }

    fn gids(&self, port: u8, attributes: &sys::ibv_port_attr) -> Vec<Gid> {
        let is_ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let entry = |index: u8| {
            let (mut entry, size) = (
                sys::ibv_gid_entry::default(),
                size_of::<sys::ibv_gid_entry>(),
            );
            let (context, port) = (self.context.raw(), port.into());
            // SAFETY: the context is open, and the entry has that size. Any bytes are a GID.
            let (code, bytes) = unsafe {
                let code = call!(ucx_verbs._ibv_query_gid_ex(
                    context,
                    port,
                    index.into(),
                    &mut entry,
                    0,
                    size as _
                ));
                (code, entry.gid.raw)
            };
            let layer = match entry.gid_type {
                _ if !is_ethernet => Layer::InfiniBand,
                sys::IBV_GID_TYPE_ROCE_V2 => Layer::RoceV2,
                _ => Layer::RoceV1,
            };
            (code == 0 && bytes != [0; 16]).then_some(Gid {
                index,
                layer,
                bytes,
            })
        };
        // A path names its entry in eight bits. Each query is a system call, and the kernel fills
        // the table from its start, so a long run of gaps is taken for its end.
        let mut gids = Vec::<Gid>::new();
        for index in (0..=u8::MAX).take(attributes.gid_tbl_len as usize) {
            if index - gids.last().map_or(0, |gid| gid.index) > 32 {
                break;
            }
            gids.extend(entry(index));
        }
        gids
    }

    fn partitions(&self, port: u8, len: u16) -> Vec<u16> {
        let key = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open, and the key is writable. It stays 0 after a failure.
            unsafe {
                call!(ucx_verbs.ibv_query_pkey(self.context.raw(), port, index.into(), &mut key))
            };
            u16::from_be(key)
        };
        (0..len).map(key).collect()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the context held this device.
        unsafe { call!(ucx_verbs.ibv_close_device(self.context.raw())) };
    }
}

/// A port that is up, with an address, a partition and a protection domain.
pub struct Port {
    pub(super) domain: Owned<sys::ibv_pd>,
    pub device: Arc<Device>,
    /// As in `UCX_NET_DEVICES`.
    pub name: String,
    /// Its part of a worker's place.
    pub port_addr: PortAddress,
    pub gid_index: u8,
    pub bandwidth: u32,
    /// The most bytes of one WR.
    pub max_len: u32,
    pub(super) number: u8,
    pub(super) pkey_index: u16,
    /// All but the destination of a path.
    ah: sys::ibv_ah_attr,
}

impl Port {
    /// The error says why the port is unusable.
    pub fn open(
        device: &Arc<Device>,
        name: &str,
        number: u8,
        config: &Config,
    ) -> Result<Self, String> {
        if !device.is_infiniband {
            return Err("it is neither InfiniBand nor RoCE".to_owned());
        }
        let (context, mut port) = (device.context.raw(), sys::ibv_port_attr::default());
        // SAFETY: the context is open. The exported function fills the start of today's structure.
        let code =
            unsafe { call!(ucx_verbs.ibv_query_port(context, number, (&raw mut port).cast())) };
        checked("query the port", code).map_err(|error| error.to_string())?;
        if port.state != sys::IBV_PORT_ACTIVE {
            return Err("it is not active".to_owned());
        }
        let gid = addressing::choose_gid(&device.gids(number, &port), config)?;
        // Ethernet has only the default partition.
        let (pkey_index, pkey) = match gid.layer {
            Layer::InfiniBand => addressing::choose_pkey(
                &device.partitions(number, port.pkey_tbl_len),
                config.ib_pkey.0.map(|key| key as u16),
            )?,
            _ => (0, u16::MAX),
        };
        let limits = &device.limits;
        let max_rd_atomic = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom);
        let is_global = gid.layer != Layer::InfiniBand
            || config.ib_is_global
            || u32::from(port.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0;
        // SAFETY: the context is open.
        let domain = unsafe { call!(ucx_verbs.ibv_alloc_pd(context)) };
        Ok(Self {
            domain: Owned::new("make a protection domain", domain)
                .map_err(|error| error.to_string())?,
            device: Arc::clone(device),
            name: name.to_owned(),
            port_addr: PortAddress {
                layer: gid.layer,
                gid: gid.bytes,
                lid: port.lid,
                pkey,
                mtu: 128 << port.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096),
                max_rd_atomic: max_rd_atomic.clamp(0, 16) as u8,
                wireup_qpn: 0,
            },
            gid_index: gid.index,
            bandwidth: addressing::bandwidth(port.active_width, port.active_speed),
            max_len: port.max_msg_sz,
            number,
            pkey_index,
            ah: sys::ibv_ah_attr {
                grh: sys::ibv_global_route {
                    sgid_index: gid.index,
                    hop_limit: config.ib_hop_limit.or(255) as u8,
                    traffic_class: config.ib_traffic_class.or(0) as u8,
                    ..Default::default()
                },
                sl: config.ib_sl.or(0) as u8,
                is_global: is_global.into(),
                port_num: number,
                ..Default::default()
            },
        })
    }

    pub(super) fn path_to(&self, port_addr: &PortAddress) -> sys::ibv_ah_attr {
        let mut ah = self.ah;
        (ah.dlid, ah.grh.dgid.raw) = (port_addr.lid, port_addr.gid);
        ah
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: whatever was made in the domain held this port.
        unsafe { call!(ucx_verbs.ibv_dealloc_pd(self.domain.raw())) };
    }
}

/// The way of datagrams to another port. It must outlast their completions.
pub struct Ah {
    pub(super) handle: Owned<sys::ibv_ah>,
    _port: Arc<Port>,
}

impl Ah {
    /// On Ethernet this waits until the kernel has found the next hop, and fails if there is none.
    pub fn new(port: &Arc<Port>, to: &PortAddress) -> io::Result<Arc<Self>> {
        let handle = with_next_hop(|| {
            // SAFETY: the domain is alive, and the attributes are only read.
            let handle =
                unsafe { call!(ucx_verbs.ibv_create_ah(port.domain.raw(), &mut port.path_to(to))) };
            Owned::new("find a path", handle)
        })?;
        Ok(Arc::new(Self {
            handle,
            _port: Arc::clone(port),
        }))
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { call!(ucx_verbs.ibv_destroy_ah(self.handle.raw())) };
    }
}
