//! UCT's C API behind a safe interface: one interface, and an endpoint to its peer.
#![allow(unsafe_code)]

mod operations;

use std::cell::Cell;
use std::ffi::{CStr, CString, c_uint, c_void};
use std::ptr::{null, null_mut};

use crate::library::*;
use anyhow::{Context, Result, anyhow, ensure};
use ucx_abi::*;
use ucx_command::Owned;

pub use self::operations::Part;
use crate::options::Plan;
use crate::pattern;
use crate::ucp::{cells, check};

const DATA_ID: u8 = 0;
const ACK_ID: u8 = 1;

/// What the library's callbacks write.
#[derive(Default)]
pub struct Counters {
    pub arrived: Cell<u64>,
    /// How many of our messages the peer has confirmed.
    pub confirmed: Cell<u64>,
    /// The size that messages must have, while their data is checked.
    pub checked_size: Cell<Option<usize>>,
    pub is_wrong: Cell<bool>,
    fetched: (Cell<u32>, Cell<u64>),
}

unsafe extern "C" fn on_data(
    counters: *mut c_void,
    data: *mut c_void,
    len: usize,
    _: c_uint,
) -> ucs_status_t {
    // SAFETY: the counters outlive the interface, and the library lends the data.
    let (counters, data) = unsafe { (&*counters.cast::<Counters>(), cells(data, len)) };
    counters.arrived.set(counters.arrived.get() + 1);
    let is_wrong = |size| len != size || !pattern::matches(data, counters.arrived.get(), 0);
    if counters.checked_size.get().is_some_and(is_wrong) {
        counters.is_wrong.set(true);
    }
    UCS_OK
}

unsafe extern "C" fn on_ack(
    counters: *mut c_void,
    data: *mut c_void,
    len: usize,
    _: c_uint,
) -> ucs_status_t {
    if len == size_of::<u64>() {
        // SAFETY: as for `on_data`.
        unsafe {
            let count = u64::from_le(data.cast::<u64>().read_unaligned());
            (*counters.cast::<Counters>()).confirmed.set(count);
        }
    }
    UCS_OK
}

/// Zeroed memory with a handle.
struct Memory(uct_allocated_memory_t);

impl Memory {
    fn new(iface: uct_iface_h, len: usize) -> Result<Self> {
        let (mut memory, access) = (Default::default(), UCT_MD_MEM_ACCESS_ALL);
        // SAFETY: the interface is open.
        check(unsafe { uct_iface_mem_alloc(iface, len, access, c"test".as_ptr(), &mut memory) })
            .with_context(|| format!("cannot allocate {len} bytes"))?;
        Ok(Self(memory))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the endpoint is gone, and with it every operation on the memory.
        unsafe { uct_iface_mem_free(&self.0) }
    }
}

struct Key(uct_component_h, uct_rkey_bundle_t);

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: as for `Memory`.
        unsafe { uct_rkey_release(self.0, &self.1) };
    }
}

/// One side of a test. The fields are dropped in this order.
pub struct Session<'p> {
    /// With the peer's memory, and its address.
    peer: Option<(Owned<uct_ep>, Key, u64)>,
    outgoing: Memory,
    /// What the peer's puts, gets and atomics reach. It has a byte to spare, for a mark.
    target: Memory,
    iface: Owned<uct_iface>,
    _worker: Owned<uct_worker>,
    md: Owned<uct_md>,
    component: uct_component_h,
    pub counters: Box<Counters>,
    /// Its count is one more than the operations in progress, so it has no function.
    completion: Box<Cell<uct_completion_t>>,
    /// The message's pieces in `outgoing`, and then the mark.
    iov: Vec<uct_iov_t>,
    attr: uct_iface_attr_t,
    plan: &'p Plan,
    size: usize,
}

fn find_component(name: &CStr) -> Result<uct_component_h> {
    let (mut count, mut names) = (0, Vec::new());
    // SAFETY: the list has `count` components, each with a terminated name.
    unsafe {
        let list = Owned::new(uct_release_component_list, |out| {
            uct_query_components(out, &mut count)
        })?;
        for &component in std::slice::from_raw_parts(list.raw(), count as usize) {
            let mut attr = uct_component_attr_t {
                field_mask: UCT_COMPONENT_ATTR_FIELD_NAME,
                ..Default::default()
            };
            check(uct_component_query(component, &mut attr))?;
            match CStr::from_ptr(attr.name.as_ptr()) {
                found if found == name => return Ok(component),
                other => names.push(other.to_string_lossy().into_owned()),
            }
        }
    }
    Err(anyhow!(
        "-x: this host has no transport {name:?}, but {}",
        names.join(", ")
    ))
}

impl<'p> Session<'p> {
    pub fn open(plan: &'p Plan) -> Result<Self> {
        let name = CString::new(plan.transport.as_deref().unwrap_or_default())?;
        // An HCA is a domain of `ib`. Any other transport has the name of its component and domain.
        let (component, domain) = match name.to_bytes() {
            b"rc_verbs" | b"ud_verbs" | b"srd" => {
                let hca = plan.device.split(':').next().unwrap_or_default();
                (find_component(c"ib")?, CString::new(hca)?)
            }
            _ => (find_component(&name)?, name.clone()),
        };
        let device = CString::new(&*plan.device)?;
        let mut params = uct_iface_params_t {
            field_mask: UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
            open_mode: UCT_IFACE_OPEN_MODE_DEVICE,
            ..Default::default()
        };
        params.mode.device = uct_iface_device {
            tl_name: name.as_ptr(),
            dev_name: device.as_ptr(),
        };
        let (counters, mut attr) = (Box::<Counters>::default(), Default::default());
        let (name_ptr, argument) = (name.as_ptr(), (&raw const *counters).cast_mut().cast());
        // SAFETY: each call gets handles that the ones before have made, and the session drops them
        // in the opposite order.
        let (md, worker, iface) = unsafe {
            let config = Owned::new(uct_config_release, |out| {
                uct_md_config_read(component, null(), null(), out.cast())
            })?;
            let md = Owned::new(uct_md_close, |out| {
                uct_md_open(component, domain.as_ptr(), config.raw().cast(), out)
            })
            .with_context(|| format!("cannot open {domain:?}; choose a device with -d"))?;
            let worker = Owned::new(uct_worker_destroy, |out| {
                uct_worker_create(null_mut(), UCS_THREAD_MODE_SINGLE, out)
            })?;
            let config = Owned::new(uct_config_release, |out| {
                uct_md_iface_config_read(md.raw(), name_ptr, null(), null(), out.cast())
            })?;
            let iface = Owned::new(uct_iface_close, |out| {
                uct_iface_open(md.raw(), worker.raw(), &params, config.raw().cast(), out)
            })
            .with_context(|| {
                format!("cannot open {name:?} on {device:?}; choose a device with -d")
            })?;
            check(uct_iface_query(iface.raw(), &mut attr))?;
            for (id, handler) in [(DATA_ID, on_data as _), (ACK_ID, on_ack as _)] {
                check(uct_iface_set_am_handler(
                    iface.raw(),
                    id,
                    Some(handler),
                    argument,
                    0,
                ))?;
            }
            (md, worker, iface)
        };
        operations::check_limits(plan, &attr)?;
        let (size, footprint) = (plan.message_size(), plan.footprint());
        let outgoing = Memory::new(iface.raw(), footprint + 8)?;
        Ok(Self {
            peer: None,
            iov: operations::entries(plan, &outgoing.0),
            outgoing,
            target: Memory::new(iface.raw(), size + 1)?,
            iface,
            _worker: worker,
            md,
            component,
            counters,
            completion: Box::new(Cell::new(uct_completion {
                func: None,
                count: 1,
                status: UCS_OK,
            })),
            attr,
            plan,
            size,
        })
    }

    /// What the peer needs: the place of our memory, its key, and our two addresses.
    pub fn describe(&self) -> Result<Vec<u8>> {
        let (key_len, device_len) = (self.key_len()?, self.attr.device_addr_len);
        let mut bytes = (self.target.0.address as u64).to_le_bytes().to_vec();
        bytes.resize(8 + key_len + device_len + self.attr.iface_addr_len, 0);
        // SAFETY: each part has the length that the library has announced.
        unsafe {
            let key = bytes.as_mut_ptr().add(8);
            check(uct_md_mkey_pack(
                self.md.raw(),
                self.target.0.memh,
                key.cast(),
            ))?;
            check(uct_iface_get_device_address(
                self.iface.raw(),
                key.add(key_len).cast(),
            ))?;
            check(uct_iface_get_address(
                self.iface.raw(),
                key.add(key_len + device_len).cast(),
            ))?;
        }
        Ok(bytes)
    }

    fn key_len(&self) -> Result<usize> {
        let mut attr = Default::default();
        // SAFETY: the domain is open.
        check(unsafe { uct_md_query(self.md.raw(), &mut attr) })?;
        Ok(attr.rkey_packed_size)
    }

    /// The parameters of an endpoint to the peer that `description` is of. They point into it.
    pub fn reach(&self, description: &mut Vec<u8>) -> Result<uct_ep_params_t> {
        let (key_len, device_len) = (self.key_len()?, self.attr.device_addr_len);
        // An address states its own length, in 16 bits, and the library reads that far.
        description.resize(description.len() + 8 + key_len + device_len + (1 << 16), 0);
        let params = uct_ep_params_t {
            field_mask: UCT_EP_PARAM_FIELD_IFACE
                | UCT_EP_PARAM_FIELD_DEV_ADDR
                | UCT_EP_PARAM_FIELD_IFACE_ADDR,
            iface: self.iface.raw(),
            dev_addr: description[8 + key_len..].as_ptr().cast(),
            iface_addr: description[8 + key_len + device_len..].as_ptr().cast(),
            ..Default::default()
        };
        ensure!(
            // SAFETY: both addresses lie in the description, and the library checks what they hold.
            unsafe { uct_iface_is_reachable(params.iface, params.dev_addr, params.iface_addr) }
                != 0,
            "this transport and device do not reach the peer; self needs -l"
        );
        Ok(params)
    }

    pub fn connect(&mut self, mut description: Vec<u8>) -> Result<()> {
        let address = *description
            .first_chunk()
            .context("the peer has sent no address")?;
        let (params, mut bundle) = (self.reach(&mut description)?, Default::default());
        // SAFETY: each part lies in the description, and the library checks what it holds.
        unsafe {
            let ep = Owned::new(uct_ep_destroy, |out| uct_ep_create(&params, out))
                .context("cannot connect")?;
            let key = description[8..].as_ptr();
            check(uct_rkey_unpack(self.component, key.cast(), &mut bundle))
                .context("cannot use the peer's key")?;
            self.peer = Some((ep, Key(self.component, bundle), u64::from_le_bytes(address)));
        }
        Ok(())
    }
}
