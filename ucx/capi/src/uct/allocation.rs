//! Allocating memory.

use std::ffi::{c_char, c_uint};

use ucx_abi::*;
use ucx_ucs::span::SpanMut;
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};
use ucx_uct::iface::{Memh, Reach};
use ucx_uct::md::{At, PageSize, Pages, Rights};
use ucx_uct::module::{CURRENT_DEVICE, Kind};

use super::memory::{rights_of, uct_md_mem_dereg, uct_md_mem_reg};
use super::memory_types::{system_device, system_devices};
use super::objects::Iface;
use crate::convert::{borrow, field, required};
use crate::result::{quietly, status};

/// The name of each `uct_alloc_method_t`, and then null.
#[unsafe(no_mangle)]
pub static mut uct_alloc_method_names: [*const c_char; 6] = [
    c"thp".as_ptr(),
    c"md".as_ptr(),
    c"heap".as_ptr(),
    c"mmap".as_ptr(),
    c"huge".as_ptr(),
    std::ptr::null(),
];

struct Allocation<'a> {
    len: usize,
    flags: c_uint,
    at: At,
    memory_type: ucs_memory_type_t,
    /// The GPU, unless it is the calling thread's.
    device: Option<ucs_sys_device_t>,
    domains: &'a [uct_md_h],
}

impl Allocation<'_> {
    /// Tries each method in turn.
    ///
    /// # Safety
    /// The domains must be open.
    unsafe fn fill(&self, methods: &[uct_alloc_method_t]) -> Result<uct_allocated_memory_t> {
        let (At::Near(address) | At::Exactly(address)) = self.at;
        let is_fixed = matches!(self.at, At::Exactly(_));
        let page = ucx_ucs::process::page_size();
        let is_misplaced = is_fixed && (address == 0 || address % page != 0);
        let is_known = |&method| method < UCT_ALLOC_METHOD_LAST;
        if self.len == 0 || methods.is_empty() || !methods.iter().all(is_known) || is_misplaced {
            tracing::error!(
                "an allocation needs a length and known methods, and a fixed one the start of a page"
            );
            return Err(Error::InvalidParam);
        }
        let found = (methods.iter()).find_map(|&method| unsafe { self.by(method) }.ok());
        if found.is_none() && self.flags & UCT_MD_MEM_FLAG_HIDE_ERRORS == 0 {
            tracing::error!("none of the given methods can allocate {} bytes", self.len);
        }
        found.ok_or(Error::NoMemory)
    }

    unsafe fn by(&self, method: uct_alloc_method_t) -> Result<uct_allocated_memory_t> {
        let describe = |bytes: SpanMut<'_>| uct_allocated_memory_t {
            address: bytes.as_ptr().cast(),
            length: bytes.len(),
            method,
            mem_type: UCS_MEMORY_TYPE_HOST,
            sys_device: UCS_SYS_DEVICE_ID_UNKNOWN,
            ..Default::default()
        };
        let pages = |size| Ok(describe(Pages::new(self.len, size, self.at)?.leak()));
        match method {
            UCT_ALLOC_METHOD_MD if self.memory_type != UCS_MEMORY_TYPE_HOST => {
                let mut results = self.domains.iter().map(|&md| unsafe { self.on_gpu(md) });
                results.find(Result::is_ok).unwrap_or(Err(Error::NoMemory))
            }
            _ if self.memory_type != UCS_MEMORY_TYPE_HOST => Err(Error::Unsupported),
            UCT_ALLOC_METHOD_MMAP => pages(PageSize::Base),
            UCT_ALLOC_METHOD_THP => pages(PageSize::Transparent),
            UCT_ALLOC_METHOD_HUGE => pages(PageSize::Reserved),
            UCT_ALLOC_METHOD_HEAP if !matches!(self.at, At::Exactly(_)) => {
                let mut start = std::ptr::null_mut();
                // SAFETY: on success, `start` has the bytes.
                unsafe {
                    let failure = libc::posix_memalign(&mut start, ucx_arch::CACHE_LINE, self.len);
                    (failure == 0).then(|| describe(SpanMut::from_raw(start.cast(), self.len)))
                }
                .ok_or(Error::NoMemory)
            }
            UCT_ALLOC_METHOD_MD => {
                let with_component =
                    |&md: &uct_md_h| Some((md, unsafe { borrow(md) }.ok()?.component));
                let mut domains = self.domains.iter().filter_map(with_component);
                let found = domains.find(|(_, component)| component.reach == Reach::Mapping);
                let (md, component) = found.ok_or(Error::Unsupported)?;
                let rights = match rights_of(self.flags) {
                    // Programs leave the flags out, since upstream's shared memory ignores them.
                    Rights::NONE => rights_of(UCT_MD_MEM_ACCESS_ALL),
                    rights => rights,
                };
                Ok(self.hand_over(md, Memh::allocate(component, self.len, self.at, rights)?))
            }
            _ => Err(Error::Unsupported),
        }
    }

    unsafe fn on_gpu(&self, handle: uct_md_h) -> Result<uct_allocated_memory_t> {
        let md = unsafe { borrow(handle) }?;
        let gpu = md
            .allocating_gpu()
            .filter(|_| matches!(self.at, At::Near(_)));
        let gpu = gpu.ok_or(Error::Unsupported)?;
        let is_wanted = |&kind: &Kind| gpu.memory_type(kind) == self.memory_type;
        let kind = [Kind::DEVICE, Kind::MANAGED].into_iter().find(is_wanted);
        let kind = kind.ok_or(Error::Unsupported)?;
        let number_of = |wanted| system_devices(gpu).position(|it| it == wanted);
        let device = match self.device {
            Some(wanted) => number_of(wanted).ok_or(Error::NoDevice)? as u32,
            None => CURRENT_DEVICE,
        };
        let memory = self.hand_over(handle, Memh::allocate_on_gpu(md, kind, device, self.len)?);
        Ok(uct_allocated_memory_t {
            sys_device: system_device(gpu, gpu.locate(memory.address.addr())),
            ..memory
        })
    }

    fn hand_over(&self, md: uct_md_h, memh: Memh) -> uct_allocated_memory_t {
        let key = memh.memory.key();
        uct_allocated_memory_t {
            address: std::ptr::with_exposed_provenance_mut(key.start as usize),
            length: key.len as usize,
            method: UCT_ALLOC_METHOD_MD,
            mem_type: self.memory_type,
            md,
            memh: Box::into_raw(Box::new(memh)).cast(),
            sys_device: UCS_SYS_DEVICE_ID_UNKNOWN,
        }
    }
}

/// # Safety
/// `start` must be null, or point to `count` items that outlive the result.
unsafe fn list<'a, T>(start: *const T, count: c_uint) -> &'a [T] {
    match start.is_null() {
        true => &[],
        false => unsafe { std::slice::from_raw_parts(start, count as usize) },
    }
}

/// Allocates memory by the first of `methods` that works. Only `UCT_ALLOC_METHOD_MD` gives a
/// handle, or a GPU's memory: on `sys_device`, or else on the calling thread's device. A fixed address must be free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_mem_alloc(
    length: usize,
    methods: *const uct_alloc_method_t,
    num_methods: c_uint,
    params: *const uct_mem_alloc_params_t,
    mem: *mut uct_allocated_memory_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(mem))?;
        let kind = field!(params.mem_type if UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE);
        let device = field!(params.sys_device if UCT_MEM_ALLOC_PARAM_FIELD_SYS_DEVICE);
        let flags = field!(params.flags if UCT_MEM_ALLOC_PARAM_FIELD_FLAGS).unwrap_or(0);
        let address = field!(params.address if UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS);
        let domains = field!(params.mds if UCT_MEM_ALLOC_PARAM_FIELD_MDS);
        let allocation = Allocation {
            len: length,
            flags,
            at: match flags & UCT_MD_MEM_FLAG_FIXED {
                0 => At::Near(address.map_or(0, <*mut _>::addr)),
                _ => At::Exactly(address.map_or(0, <*mut _>::addr)),
            },
            memory_type: kind.unwrap_or(UCS_MEMORY_TYPE_HOST),
            device: device.filter(|&device| device != UCS_SYS_DEVICE_ID_UNKNOWN),
            domains: domains.map_or(&[], |given| list(given.mds, given.count)),
        };
        mem.write(allocation.fill(list(methods, num_methods))?);
        Ok(())
    })
}

/// Frees what `uct_mem_alloc` has allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_mem_free(mem: *const uct_allocated_memory_t) -> ucs_status_t {
    status(|| unsafe {
        let mem = mem.as_ref().ok_or(Error::InvalidParam)?;
        match mem.method {
            UCT_ALLOC_METHOD_MD => return result_of(uct_md_mem_dereg(mem.md, mem.memh)),
            UCT_ALLOC_METHOD_HEAP => libc::free(mem.address),
            UCT_ALLOC_METHOD_MMAP | UCT_ALLOC_METHOD_THP | UCT_ALLOC_METHOD_HUGE => {
                drop(Pages::reclaim(SpanMut::from_raw(
                    mem.address.cast(),
                    mem.length,
                )));
            }
            _ => return Err(Error::InvalidParam),
        }
        Ok(())
    })
}

/// Allocates host memory with a handle of the interface's domain. `flags` are bits of
/// `uct_md_mem_flags`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_mem_alloc(
    iface: uct_iface_h,
    length: usize,
    flags: c_uint,
    _name: *const c_char,
    mem: *mut uct_allocated_memory_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(mem)?;
        let iface = Iface::at(iface)?;
        let allocation = Allocation {
            len: length,
            flags,
            at: At::Near(0),
            memory_type: UCS_MEMORY_TYPE_HOST,
            device: None,
            domains: &[iface.md],
        };
        if iface.component.reach == Reach::Mapping {
            mem.write(allocation.fill(&[UCT_ALLOC_METHOD_MD])?);
            return Ok(());
        }
        let mut pages = allocation.fill(&[UCT_ALLOC_METHOD_MMAP])?;
        pages.md = iface.md;
        let flags = flags | UCT_MD_MEM_ACCESS_LOCAL_READ;
        let registered = uct_md_mem_reg(
            pages.md,
            pages.address,
            pages.length,
            flags,
            &mut pages.memh,
        );
        result_of(registered)
            .map(|()| mem.write(pages))
            .inspect_err(|_| _ = uct_mem_free(&pages))
    })
}

/// Frees what `uct_iface_mem_alloc` has allocated.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_mem_free(mem: *const uct_allocated_memory_t) {
    quietly(|| unsafe {
        required(mem)?;
        if (*mem).method != UCT_ALLOC_METHOD_MD {
            uct_md_mem_dereg((*mem).md, (*mem).memh);
        }
        result_of(uct_mem_free(mem))
    });
}
