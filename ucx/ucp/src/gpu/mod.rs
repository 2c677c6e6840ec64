//! The GPUs of a context: which memory is theirs, and how bytes get in and out of it.
//!
//! A span may lie in a GPU's memory, which the CPU must not touch. Such a span comes with its
//! [`Site`], and only the driver copies it.

mod ipc;
mod ops;
mod sink;
mod source;
mod stream;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use ucx_abi::ucs_memory_type_t;
use ucx_ucs::config::Config;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::{Error, Result};
use ucx_uct::module::{self, Allocation, CURRENT_DEVICE, Gpu, Kind, Location};

use self::stream::CopyStream;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// A way in which bytes leave or reach a GPU, for the log.
#[derive(Clone, Copy)]
enum Way {
    CopyOut,
    CopyIn,
    IpcOut,
    IpcIn,
    HcaOut,
    HcaIn,
}

#[derive(Debug)]
struct Vendor {
    gpu: Gpu,
    device_type: ucs_memory_type_t,
    managed_type: ucs_memory_type_t,
    has_ipc: bool,
    traffic: [AtomicU64; 6],
}

/// The GPU modules that a context uses. Its workers share them.
#[derive(Debug)]
pub(crate) struct Gpus {
    vendors: Vec<Vendor>,
    staging_len: usize,
    /// The same in every process that could map our memory. It is 0 if unknown.
    host: u64,
    idle_streams: Mutex<Vec<CopyStream>>,
    /// Held while a word of mapped memory is read, changed and written back.
    atomics: Mutex<()>,
}

impl Gpus {
    /// `None` if no module is in use. No driver is called yet.
    pub(crate) fn of(config: &Config) -> Option<Arc<dyn crate::dt::Gpu>> {
        let vendor = |gpu: Gpu| Vendor {
            gpu,
            device_type: gpu.memory_type(Kind::DEVICE),
            managed_type: gpu.memory_type(Kind::MANAGED),
            has_ipc: config.tls.allows(&format!("{}_ipc", gpu.name())),
            traffic: Default::default(),
        };
        let vendors: Vec<_> = module::gpus(config).into_iter().map(vendor).collect();
        let staging_len = config.gpu_staging_size.or(512 << 10);
        (!vendors.is_empty()).then(|| {
            Arc::new(Arc::new(Self {
                vendors,
                staging_len: staging_len.clamp(64 << 10, 64 << 20).next_multiple_of(4096),
                host: module::host_id(),
                idle_streams: Mutex::default(),
                atomics: Mutex::default(),
            })) as _
        })
    }

    fn site(self: &Arc<Self>, vendor: usize, location: Location) -> Site {
        Site {
            gpus: Arc::clone(self),
            vendor,
            device: location.device,
            is_managed: location.kind == Kind::MANAGED,
        }
    }

    /// `None` for the host's memory, and for no bytes.
    fn locate(self: &Arc<Self>, bytes: Span<'_>) -> Option<Site> {
        let mut vendors = self
            .vendors
            .iter()
            .enumerate()
            .filter(|_| !bytes.is_empty());
        vendors.find_map(|(index, vendor)| {
            let location = vendor.gpu.locate(bytes.as_ptr().addr());
            (location.kind != Kind::HOST).then(|| self.site(index, location))
        })
    }

    /// Allocates on the calling thread's device, or else on the first.
    fn allocate_on_device(
        self: &Arc<Self>,
        memory_type: ucs_memory_type_t,
        len: usize,
    ) -> Result<(Site, Allocation)> {
        let has_it = |it: &Vendor| [it.device_type, it.managed_type].contains(&memory_type);
        let index = self.vendors.iter().position(has_it);
        let index = index.ok_or(Error::Unsupported)?;
        let vendor = &self.vendors[index];
        let kind = match memory_type == vendor.managed_type {
            true => Kind::MANAGED,
            false => Kind::DEVICE,
        };
        let allocation = vendor.gpu.allocate(kind, CURRENT_DEVICE, len)?;
        Ok((self.site(index, allocation.location()), allocation))
    }
}

impl Drop for Gpus {
    fn drop(&mut self) {
        for vendor in &self.vendors {
            vendor.gpu.trim();
            let [copy_out, copy_in, ipc_out, ipc_in, hca_out, hca_in] =
                vendor.traffic.each_ref().map(|bytes| bytes.load(Relaxed));
            let ways = [
                ("copy", copy_out, copy_in, 0),
                ("ipc", ipc_out, ipc_in, ipc_in),
                ("dmabuf", hca_out, hca_in, hca_in),
            ];
            for (way, sent, received, direct) in ways {
                if sent + received > 0 {
                    tracing::info!(
                        "traffic over {}_{way}: sent {sent} bytes, received {received} bytes, {direct} of them by single copy",
                        vendor.gpu.name()
                    );
                }
            }
        }
    }
}

/// The GPU on which some memory lies.
#[derive(Clone, Debug)]
struct Site {
    gpus: Arc<Gpus>,
    vendor: usize,
    device: u32,
    is_managed: bool,
}

impl Site {
    fn vendor(&self) -> &Vendor {
        &self.gpus.vendors[self.vendor]
    }

    /// Whether its driver can copy memory that lies at `other`, or with `None`, on the host.
    fn reaches(&self, other: Option<&Self>) -> bool {
        other.is_none_or(|other| other.vendor == self.vendor)
    }

    fn count(&self, way: Way, len: usize) {
        self.vendor().traffic[way as usize].fetch_add(len as u64, Relaxed);
    }

    /// Has the driver copy as much as fits, and waits for that.
    fn copy(&self, way: Way, to: SpanMut<'_>, from: Span<'_>) -> Result {
        self.count(way, to.len().min(from.len()));
        self.lease()?.copy(to, from)
    }

    /// Makes bytes that an HCA has written visible to kernels.
    fn publish(&self, bytes: SpanMut<'_>) -> Result {
        self.count(Way::HcaIn, bytes.len());
        self.vendor().gpu.flush(self.device).or_else(|_| {
            let last = bytes.skip(bytes.len().saturating_sub(1)).as_span();
            self.lease()?.copy(SpanMut::from(&mut [0][..]), last)
        })
    }
}
