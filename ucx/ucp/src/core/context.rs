//! What the workers of one application share: settings, devices and mapped memory.

use std::sync::Arc;

use ucx_abi::{self as abi, ucs_memory_type_t};
use ucx_ucs::config::Config;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result, memory};
use ucx_uct::md::{At, Backing, Memory, PageSize, Pages, Regions, Rights, RkeyDesc};
use ucx_uct::{Devices, Resource};

use crate::dt::Gpu;
use crate::gpu::Gpus;
use crate::request::RequestLayout;

/// Which memory to map.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "it is only ever an argument")]
pub enum Placement {
    /// The caller's own.
    Existing(SpanMut<'static>),
    /// New, zeroed memory.
    Allocate {
        /// How many bytes.
        len: usize,
        /// The preferred address, or 0.
        address: usize,
    },
    /// New, zeroed memory instead of these bytes' pages, whether or not anything is there.
    Replace(SpanMut<'static>),
    /// New memory of a GPU's, with any contents.
    AllocateOnGpu {
        /// How many bytes.
        len: usize,
        /// One of the context's memory types.
        memory_type: ucs_memory_type_t,
    },
    /// Another process's, by the key that [`Memory::export`] gave. It keeps that process's addresses.
    Exported(RkeyDesc),
}

/// The `UCP_FEATURE_*` bits that an application asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features(pub u64);

impl Features {
    const SUPPORTED: u64 = abi::UCP_FEATURE_TAG
        | abi::UCP_FEATURE_RMA
        | abi::UCP_FEATURE_AMO32
        | abi::UCP_FEATURE_AMO64
        | abi::UCP_FEATURE_WAKEUP
        | abi::UCP_FEATURE_STREAM
        | abi::UCP_FEATURE_AM
        | abi::UCP_FEATURE_EXPORTED_MEMH;

    pub(crate) fn has(self, feature: u64) -> bool {
        self.0 & feature != 0
    }
}

/// What an application chooses for its context.
#[derive(Clone, Debug, Default)]
pub struct ContextParams {
    /// The parts of the API that it will use.
    pub features: Features,
    /// Its share of each request.
    pub requests: RequestLayout,
    /// A name for logs and queries.
    pub name: Option<String>,
    /// The bits of a tag that name its sender, for reports.
    pub tag_sender_mask: u64,
    /// Whether workers on different threads will use the context at once. That is always safe.
    pub is_shared: bool,
    /// Whether this process's accesses to a mapped region take turns under a lock. Safe Rust needs
    /// that; a C program orders them itself.
    pub locks_regions: bool,
}

/// An instance of the library.
#[derive(Debug)]
pub struct Context {
    params: ContextParams,
    pub(crate) config: Config,
    pub(crate) devices: Devices,
    pub(crate) regions: Arc<Regions>,
    pub(super) gpu: Option<Arc<dyn Gpu>>,
    pub(super) unexpected_limit: usize,
}

impl Context {
    /// Finds the devices that `config` allows. Workers open them.
    pub fn new(params: ContextParams, config: Config) -> Result<Self> {
        if params.features.0 == 0 {
            tracing::error!("ucp_init needs at least one UCP_FEATURE_ flag in params.features");
            return Err(Error::InvalidParam);
        }
        // Programs ask for more than they use, so only the calls themselves are refused.
        let unsupported = params.features.0 & !Features::SUPPORTED;
        if unsupported != 0 {
            tracing::info!(
                "the calls of features {unsupported:#x} will return UCS_ERR_UNSUPPORTED"
            );
        }
        // UCX has no limit, so ours must stop only what would run out of memory.
        let half = || usize::try_from(memory::limit() / 2).unwrap_or(usize::MAX / 2);
        let limit = config.unexpected_limit;
        Ok(Self {
            devices: Devices::discover(&config)?,
            regions: Regions::new(params.locks_regions),
            gpu: Gpus::of(&config),
            unexpected_limit: if limit.is_auto() { half() } else { limit.or(0) },
            params,
            config,
        })
    }

    /// What the application chose.
    pub fn params(&self) -> &ContextParams {
        &self.params
    }

    /// Each transport on each device in use.
    pub fn resources(&self) -> Vec<Resource> {
        self.devices.resources()
    }

    /// A bit for each `UCS_MEMORY_TYPE_*` that its buffers may have.
    pub fn memory_types(&self) -> u64 {
        let on_gpus = self.gpu.as_ref().map_or(0, |gpu| gpu.memory_types());
        on_gpus | (1 << abi::UCS_MEMORY_TYPE_HOST)
    }

    /// Opens memory to peers until the result is dropped.
    ///
    /// # Safety
    /// Until then, the bytes that `placement` names are the context's; for `Replace`, their whole
    /// pages are. Unless the context locks regions, accesses that conflict must not overlap in time.
    #[allow(unsafe_code)]
    pub unsafe fn map(&self, placement: Placement, rights: Rights) -> Result<Memory> {
        let allocated = |pages: Result<Pages>, len: usize, address: usize| {
            pages
                .map(|pages| Backing::Pages(pages, len))
                .inspect_err(|&error| match error {
                    Error::InvalidParam => tracing::error!(
                        "cannot allocate at {address:#x}, which is not the start of a page"
                    ),
                    _ => tracing::error!("cannot allocate {len} bytes at {address:#x}: {error}"),
                })
        };
        let gpu = self.gpu.as_ref();
        let backing = match placement {
            Placement::Existing(bytes) => gpu
                .and_then(|it| it.backing_of(bytes))
                .unwrap_or(Backing::Host(bytes)),
            Placement::Allocate { len, address } => allocated(
                Pages::new(len, PageSize::Base, At::Near(address)),
                len,
                address,
            )?,
            Placement::Replace(old) => {
                // SAFETY: the caller has given these pages to the context.
                let pages = unsafe { Pages::replacing(old) };
                allocated(pages, old.len(), old.as_ptr().addr())?
            }
            Placement::AllocateOnGpu { len, memory_type } => {
                gpu.ok_or(Error::Unsupported)?.allocate(memory_type, len)?
            }
            Placement::Exported(key) => Backing::import(key)?,
        };
        // An importer has no messages to fall back on, and may be in another IPC namespace.
        let sharing = match self.params.features.has(abi::UCP_FEATURE_EXPORTED_MEMH) {
            true => Some(ucx_uct::Sharing::File),
            false => self.devices.sharing(),
        };
        // SAFETY: the caller keeps existing bytes accessible, and the backing owns any others.
        let mut memory = unsafe { self.regions.map(backing, rights, sharing) }?;
        let is_window = (self.params.features).has(abi::UCP_FEATURE_RMA | abi::UCP_FEATURE_AMO64);
        memory.register(&self.devices, is_window);
        Ok(memory)
    }
}
