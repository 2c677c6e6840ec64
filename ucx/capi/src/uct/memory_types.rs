//! Recognising the memory of GPUs.

use std::ffi::c_void;

use ucx_abi::*;
use ucx_ucs::topology::{Topology, registry};
use ucx_ucs::{Error, Result};
use ucx_uct::module::{Gpu, Kind, Location};

use crate::convert::{answer, borrow, required};
use crate::result::status;

/// The `ucs_sys_device_t` of each GPU, by its number in this process.
pub(super) fn system_devices(gpu: Gpu) -> impl Iterator<Item = ucs_sys_device_t> {
    (gpu.devices().into_iter().enumerate()).map(|(number, device)| {
        let bus = device.bus.parse().ok();
        let found = bus.and_then(|bus| Topology::of_this_machine().pci_device(bus));
        found.map_or(UCS_SYS_DEVICE_ID_UNKNOWN, |pci| {
            registry::register(&format!("GPU{number}"), pci)
        })
    })
}

pub(super) fn system_device(gpu: Gpu, location: Location) -> ucs_sys_device_t {
    let nth = || system_devices(gpu).nth(location.device as usize);
    let found = (location.kind != Kind::HOST).then(nth).flatten();
    found.unwrap_or(UCS_SYS_DEVICE_ID_UNKNOWN)
}

/// # Safety
/// `md` must be null or open.
unsafe fn locate(md: uct_md_h, address: *const c_void, len: usize) -> Result<(Gpu, Location)> {
    let gpu = (unsafe { borrow(md) }?.allocating_gpu()).ok_or(Error::Unsupported)?;
    let location = gpu.locate(address.addr());
    match location.kind {
        // Clients go on to the next domain after CUDA's refusal. ROCm's has none.
        Kind::HOST if gpu.name() == "cuda" && !address.is_null() => Err(Error::InvalidAddr),
        Kind::HOST => {
            let base = address.expose_provenance();
            Ok((
                gpu,
                Location {
                    base,
                    len,
                    ..location
                },
            ))
        }
        _ => Ok((gpu, location)),
    }
}

/// Fills the fields that `mem_attr->field_mask` selects, in a domain with `detect_mem_types`. For
/// memory that is not its vendor's, `cuda_cpy` returns `UCS_ERR_INVALID_ADDR`, and `rocm_cpy` says
/// that it is the host's. There is never a dma-buf.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_mem_query(
    md: uct_md_h,
    address: *const c_void,
    length: usize,
    mem_attr: *mut uct_md_mem_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(mem_attr)?;
        let ((gpu, location), attr) = (locate(md, address, length)?, mem_attr);
        let base = std::ptr::with_exposed_provenance_mut(location.base);
        answer!(attr.mem_type if UCT_MD_MEM_ATTR_FIELD_MEM_TYPE => gpu.memory_type(location.kind));
        answer!(attr.sys_dev if UCT_MD_MEM_ATTR_FIELD_SYS_DEV => system_device(gpu, location));
        answer!(attr.base_address if UCT_MD_MEM_ATTR_FIELD_BASE_ADDRESS => base);
        answer!(attr.alloc_length if UCT_MD_MEM_ATTR_FIELD_ALLOC_LENGTH => location.len);
        answer!(attr.dmabuf_fd if UCT_MD_MEM_ATTR_FIELD_DMABUF_FD => UCT_DMABUF_FD_INVALID);
        answer!(attr.dmabuf_offset if UCT_MD_MEM_ATTR_FIELD_DMABUF_OFFSET => 0);
        Ok(())
    })
}

/// The same for the memory's type alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_md_detect_memory_type(
    md: uct_md_h,
    addr: *const c_void,
    length: usize,
    mem_type_p: *mut ucs_memory_type_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(mem_type_p)?;
        let (gpu, location) = locate(md, addr, length)?;
        mem_type_p.write(gpu.memory_type(location.kind));
        Ok(())
    })
}
