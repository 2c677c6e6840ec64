//! Verbs objects that free themselves, each before those that it was made from.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::net::Ipv6Addr;
use std::ptr::null_mut;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use serde::{Deserialize, Serialize};
use ucx_dylib::Library;

use super::abi::{self, Completion};
use super::calls::Verbs;
use crate::data::Buffer;
use crate::job::NicTuning;

/// An object of the library, and the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: any thread may use an object of libibverbs, also while others do.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// `made` is what a call has just returned, so that `errno` says why it is null.
    fn new(made: *mut T, free: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        if made.is_null() {
            Err(io::Error::last_os_error())
        } else {
            Ok(Self(made, free))
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is the object's last use, and whatever was made from it has gone.
        unsafe { (self.1)(self.0) };
    }
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(code.abs()))
    }
}

/// Which port and which of its addresses to use.
pub struct Choice {
    pub port: u8,
    pub gid_index: Option<u32>,
    pub roce_version: u32,
    pub prefers_ipv4: bool,
}

/// What the other end needs to know of a port.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Port {
    lid: u16,
    gid: [u8; 16],
    mtu: u32,
    most_reads: u8,
    pub most_bytes: usize,
}

/// One port of one NIC.
pub struct Adapter {
    pub name: String,
    pub is_active: bool,
    pub port: Port,
    port_number: u8,
    gid_index: u8,
    is_ethernet: bool,
    verbs: Arc<Verbs>,
    domain: Owned<c_void>,
    context: Owned<abi::Context>,
}

/// Opens the NICs whose names are wanted, in the library's order.
pub fn adapters(is_wanted: impl Fn(&str) -> bool, choice: &Choice) -> Result<Vec<Arc<Adapter>>> {
    let verbs =
        Library::open(&["libibverbs.so.1"]).and_then(|it| Verbs::from(|name| it.symbol(name)));
    let verbs = Arc::new(verbs.context("install libibverbs, of rdma-core 32 or later")?);
    let (mut count, mut adapters) = (0, Vec::new());
    // SAFETY: a list has `count` devices, each with a name. Those that are open outlive it.
    unsafe {
        let list = (verbs.get_device_list)(&mut count);
        ensure!(
            !list.is_null(),
            "libibverbs finds no device ({})",
            io::Error::last_os_error()
        );
        for &device in std::slice::from_raw_parts(list, count as usize) {
            let name = CStr::from_ptr((verbs.get_device_name)(device))
                .to_string_lossy()
                .into_owned();
            if is_wanted(&name) {
                let opened = Owned::new((verbs.open_device)(device), verbs.close_device);
                let adapter = opened
                    .map_err(anyhow::Error::new)
                    .and_then(|context| Adapter::new(&verbs, &name, context, choice));
                adapters.push(adapter.map(Arc::new).with_context(|| {
                    format!("cannot open {name}; TB_NIC_FILTER can leave it out")
                }));
            }
        }
        (verbs.free_device_list)(list);
    }
    ensure!(count > 0, "libibverbs finds no device");
    ensure!(
        !adapters.is_empty(),
        "TB_NIC_FILTER matches none of the {count} devices"
    );
    adapters.into_iter().collect()
}

impl Adapter {
    fn new(
        verbs: &Arc<Verbs>,
        name: &str,
        context: Owned<abi::Context>,
        choice: &Choice,
    ) -> Result<Self> {
        let (mut device, mut port) = (
            abi::DeviceAttributes::default(),
            abi::PortAttributes::default(),
        );
        // SAFETY: the context is open, and the structures are large enough.
        let (domain, has_port) = unsafe {
            check((verbs.query_device)(context.0, &mut device))?;
            (
                Owned::new((verbs.alloc_pd)(context.0), verbs.dealloc_pd)?,
                (verbs.query_port)(context.0, choice.port, &mut port) == 0,
            )
        };
        let gid_at = |index| {
            let mut entry = abi::GidEntry::default();
            // SAFETY: as above.
            let code = unsafe {
                (verbs.query_gid)(
                    context.0,
                    choice.port.into(),
                    index,
                    &mut entry,
                    0,
                    size_of::<abi::GidEntry>(),
                )
            };
            (code == 0).then_some(entry)
        };
        let is_ethernet = port.link_layer == abi::LINK_LAYER_ETHERNET;
        let is_up = has_port && port.state == abi::PORT_ACTIVE;
        let gid = match choice.gid_index {
            Some(index) if is_up => Some(
                gid_at(index).with_context(|| format!("it has no GID {index} (IB_GID_INDEX)"))?,
            ),
            _ if !is_ethernet => gid_at(0),
            _ => (0..port.gid_tbl_len.min(256))
                .filter_map(gid_at)
                .min_by_key(|entry| {
                    let address = Ipv6Addr::from(entry.gid);
                    (
                        address.is_unicast_link_local(),
                        address.to_ipv4_mapped().is_some() != choice.prefers_ipv4,
                        entry.gid_type != choice.roce_version,
                    )
                }),
        };
        let (is_active, gid) = (is_up && gid.is_some(), gid.unwrap_or_default());
        let most_reads = device
            .max_qp_rd_atom
            .min(device.max_qp_init_rd_atom)
            .clamp(0, 16) as u8;
        Ok(Self {
            name: name.to_owned(),
            is_active,
            port: Port {
                lid: port.lid,
                gid: gid.gid,
                mtu: port.active_mtu,
                most_reads,
                most_bytes: port.max_msg_sz as usize,
            },
            port_number: choice.port,
            gid_index: gid.gid_index as u8,
            is_ethernet,
            verbs: verbs.clone(),
            domain,
            context,
        })
    }
}

/// A buffer that a NIC can reach.
pub struct Region {
    region: Owned<abi::Region>,
    pub buffer: Buffer,
    _adapter: Arc<Adapter>,
}

impl Region {
    pub fn new(adapter: &Arc<Adapter>, buffer: &Buffer, tuning: &NicTuning) -> io::Result<Self> {
        let access = abi::ACCESS_ALL
            | if tuning.relaxes_order {
                abi::ACCESS_RELAXED_ORDERING
            } else {
                0
            };
        let (verbs, address) = (&adapter.verbs, buffer.address());
        // SAFETY: the region keeps the buffer and the domain alive.
        let made = unsafe {
            (verbs.reg_mr)(
                adapter.domain.0,
                address,
                buffer.len(),
                address as u64,
                access,
            )
        };
        Ok(Self {
            region: Owned::new(made, verbs.dereg_mr)?,
            buffer: buffer.clone(),
            _adapter: adapter.clone(),
        })
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: the region is registered.
        unsafe { (*self.region.0).rkey }
    }
}

pub struct CompletionQueue {
    queue: Owned<c_void>,
    adapter: Arc<Adapter>,
}

impl CompletionQueue {
    pub fn new(adapter: &Arc<Adapter>, depth: usize) -> Result<Self> {
        let (verbs, depth) = (&adapter.verbs, depth.try_into()?);
        // SAFETY: the queue keeps the context alive.
        let made = unsafe { (verbs.create_cq)(adapter.context.0, depth, 0, 0, 0) };
        let queue = Owned::new(made, verbs.destroy_cq)
            .with_context(|| format!("cannot make a completion queue of {depth} entries"))?;
        Ok(Self {
            queue,
            adapter: adapter.clone(),
        })
    }

    /// The number of each request that has ended, and why it failed if it did.
    pub fn poll(
        &self,
        room: &mut [Completion],
    ) -> Result<impl Iterator<Item = (usize, Option<String>)>> {
        // SAFETY: the queue is of this context, and there is room for that many.
        let count = unsafe {
            ((*self.adapter.context.0).poll_cq)(
                self.queue.0,
                room.len() as c_int,
                room.as_mut_ptr(),
            )
        };
        let text = |status| {
            // SAFETY: every status has a constant text.
            unsafe { CStr::from_ptr((self.adapter.verbs.wc_status_str)(status)) }
                .to_string_lossy()
                .into_owned()
        };
        let ended =
            room[..usize::try_from(count).context("cannot poll the completion queue")?].iter();
        Ok(ended.map(move |it| (it.wr_id as usize, (it.status != 0).then(|| text(it.status)))))
    }
}

/// One end of a connection, and the memory behind it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Remote {
    pub port: Port,
    pub queue_pair: u32,
    pub address: u64,
    pub key: u32,
}

/// A reliable queue pair, all of whose requests are on one region.
pub struct QueuePair {
    pair: Owned<abi::QueuePair>,
    queue: Arc<CompletionQueue>,
    region: Arc<Region>,
}

impl QueuePair {
    pub fn new(queue: &Arc<CompletionQueue>, region: &Arc<Region>, depth: usize) -> Result<Self> {
        let Adapter { verbs, domain, .. } = &*queue.adapter;
        let mut wishes = abi::QueuePairWishes {
            qp_context: 0,
            send_cq: queue.queue.0,
            recv_cq: queue.queue.0,
            srq: 0,
            cap: [depth as u32, 1, 1, 1, 0],
            qp_type: abi::RELIABLY_CONNECTED,
            sq_sig_all: 1,
        };
        // SAFETY: the pair keeps the queue and the domain alive.
        let pair = Owned::new(
            unsafe { (verbs.create_qp)(domain.0, &mut wishes) },
            verbs.destroy_qp,
        );
        Ok(Self {
            pair: pair.context("cannot make a queue pair")?,
            queue: queue.clone(),
            region: region.clone(),
        })
    }

    pub fn describe(&self) -> Remote {
        // SAFETY: the pair exists.
        let queue_pair = unsafe { (*self.pair.0).qp_num };
        Remote {
            port: self.queue.adapter.port,
            queue_pair,
            address: self.region.buffer.address() as u64,
            key: self.region.remote_key(),
        }
    }

    pub fn connect(&self, remote: &Remote, tuning: &NicTuning) -> Result<()> {
        let adapter = &self.queue.adapter;
        let most_reads = adapter.port.most_reads.min(remote.port.most_reads);
        let mut attributes = abi::QueuePairAttributes {
            path_mtu: adapter.port.mtu.min(remote.port.mtu),
            dest_qp_num: remote.queue_pair,
            qp_access_flags: abi::ACCESS_ALL,
            ah_attr: abi::Path {
                dgid: remote.port.gid,
                sgid_index: adapter.gid_index,
                hop_limit: u8::MAX,
                traffic_class: tuning.traffic_class,
                dlid: remote.port.lid,
                sl: tuning.service_level,
                is_global: adapter.is_ethernet.into(),
                port_num: adapter.port_number,
                ..abi::Path::default()
            },
            max_rd_atomic: most_reads,
            max_dest_rd_atomic: most_reads,
            min_rnr_timer: 12,
            port_num: adapter.port_number,
            // About a second for each try.
            timeout: 18,
            retry_cnt: 7,
            ..abi::QueuePairAttributes::default()
        };
        for (state, mask) in abi::STATES {
            attributes.qp_state = state;
            // SAFETY: the pair exists.
            check(unsafe { (adapter.verbs.modify_qp)(self.pair.0, &mut attributes, mask) })
                .context("cannot connect a queue pair; see whether the NICs reach each other, and IB_GID_INDEX")?;
        }
        Ok(())
    }

    /// Starts to read or write `len` bytes, at the same offset in both regions.
    pub fn post(
        &self,
        number: usize,
        reads: bool,
        remote: &Remote,
        offset: usize,
        len: usize,
    ) -> Result<()> {
        let Region { region, buffer, .. } = &*self.region;
        assert!(offset + len <= buffer.len());
        let piece = abi::Piece {
            addr: (buffer.address() + offset) as u64,
            length: len.try_into()?,
            // SAFETY: the region is registered.
            lkey: unsafe { (*region.0).lkey },
        };
        let mut work = abi::Work {
            wr_id: number as u64,
            next: 0,
            sg_list: &piece,
            num_sge: 1,
            opcode: if reads {
                abi::RDMA_READ
            } else {
                abi::RDMA_WRITE
            },
            send_flags: 0,
            imm_data: 0,
            remote_addr: remote.address + offset as u64,
            rkey: remote.key,
            rest: [0; 9],
        };
        // SAFETY: the bytes are in the region, which outlives the pair and so the request.
        check(unsafe {
            ((*self.queue.adapter.context.0).post_send)(self.pair.0, &mut work, &mut null_mut())
        })
        .context("cannot post a request")
    }
}
