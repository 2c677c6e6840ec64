//! An active port of an HCA, with the GID and the P_Key that the settings choose.

use std::sync::Arc;

use ucx_module::transport::{Modes, RC, UD};
use ucx_ucs::config::Config;
use ucx_verbs::{Device, Pd, sys};

use crate::addressing::{self, Gid, Layer};
use crate::wire::PortAddress;

pub struct Port {
    pub pd: Arc<Pd>,
    /// As in `UCX_NET_DEVICES`.
    pub name: String,
    /// All but the worker's wireup QP.
    pub address: PortAddress,
    /// The transports that it has, and that the settings allow.
    pub modes: Modes,
    pub pkey_index: u16,
    pub bandwidth: u32,
    pub max_wr_len: u32,
    pub has_odp: bool,
    /// All but the destination.
    pub ah_attr: sys::ibv_ah_attr,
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
        let port = device.query_port(number).map_err(|it| it.to_string())?;
        if port.state != sys::IBV_PORT_ACTIVE {
            return Err("it is not active".to_owned());
        }
        let is_ethernet = u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let gid_of = |entry: sys::ibv_gid_entry| Gid {
            index: entry.gid_index as u8,
            layer: match entry.gid_type {
                _ if !is_ethernet => Layer::InfiniBand,
                sys::IBV_GID_TYPE_ROCE_V2 => Layer::RoceV2,
                _ => Layer::RoceV1,
            },
            bytes: entry.gid.0,
        };
        let gids = device.query_gids(number, port.gid_tbl_len);
        let gid = addressing::choose_gid(&Vec::from_iter(gids.into_iter().map(gid_of)), config)?;
        // Ethernet has only the default partition.
        let (pkey_index, pkey) = if is_ethernet {
            (0, u16::MAX)
        } else {
            let pkeys = (0..port.pkey_tbl_len).map(|index| device.query_pkey(number, index));
            addressing::choose_pkey(
                &Vec::from_iter(pkeys),
                config.ib_pkey.0.map(|key| key as u16),
            )?
        };
        let has_rc = device.attr.max_srq > 0 && device.max_rd_atomic() > 0;
        let mode = |mode, name| if config.tls.allows(name) { mode } else { 0 };
        let modes = if has_rc { mode(RC, "rc_verbs") } else { 0 } | mode(UD, "ud_verbs");
        if modes == 0 {
            return Err("it lacks what rc_verbs needs, and UCX_TLS leaves out ud_verbs".to_owned());
        }
        let needs_grh = u32::from(port.flags) & sys::IBV_QPF_GRH_REQUIRED != 0;
        Ok(Self {
            pd: Pd::new(device).map_err(|it| it.to_string())?,
            name: name.to_owned(),
            address: PortAddress {
                layer: gid.layer,
                gid: gid.bytes,
                lid: port.lid,
                pkey,
                mtu: port.mtu(),
                max_rd_atomic: device.max_rd_atomic(),
                wireup_qpn: 0,
            },
            modes,
            pkey_index,
            bandwidth: addressing::bandwidth(port.active_width, port.active_speed),
            max_wr_len: port.max_msg_sz,
            has_odp: device.has_odp(),
            ah_attr: sys::ibv_ah_attr {
                grh: sys::ibv_global_route {
                    sgid_index: gid.index,
                    hop_limit: config.ib_hop_limit.or(255) as u8,
                    traffic_class: config.ib_traffic_class.or(0) as u8,
                    ..Default::default()
                },
                sl: config.ib_sl.or(0) as u8,
                is_global: (is_ethernet || config.ib_is_global || needs_grh).into(),
                port_num: number,
                ..Default::default()
            },
        })
    }

    pub fn limits(&self) -> &sys::ibv_device_attr {
        &self.pd.device.attr
    }

    pub fn ah_attr_to(&self, peer: &PortAddress) -> sys::ibv_ah_attr {
        let mut attr = self.ah_attr;
        (attr.dlid, attr.grh.dgid.0) = (peer.lid, peer.gid);
        attr
    }
}
