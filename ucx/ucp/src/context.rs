//! What the workers of one application share: settings, devices and mapped memory.

use std::sync::Arc;

use ucx_abi as abi;
use ucx_ucs::config::Config;
use ucx_ucs::{Error, Result};
use ucx_uct::{Devices, Resource};

use crate::gpu::Gpus;
use crate::memory::{Access, Memory, Placement, Regions};
use crate::request::RequestLayout;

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
        let devices = Devices::discover(&config)?;
        let regions = Arc::new(Regions::new(Gpus::of(&config), params.locks_regions));
        Ok(Self {
            params,
            config,
            devices,
            regions,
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
        let on_gpus = self.regions.gpus().map_or(0, |gpus| gpus.memory_types());
        on_gpus | (1 << abi::UCS_MEMORY_TYPE_HOST)
    }

    /// Opens memory to peers until the result is dropped.
    ///
    /// # Safety
    /// Until then, the bytes that `placement` names are the context's; for `Replace`, their whole
    /// pages are. Unless the context locks regions, accesses that conflict must not overlap in time.
    #[allow(unsafe_code)]
    pub unsafe fn map(&self, placement: Placement, access: Access) -> Result<Memory> {
        let may_share = self.devices.shares_memory()
            || self.params.features.has(abi::UCP_FEATURE_EXPORTED_MEMH);
        let mut memory = Memory::map(&self.regions, placement, access, may_share)?;
        let one_sided = abi::UCP_FEATURE_RMA | abi::UCP_FEATURE_AMO64;
        // Imported memory goes by another process's addresses.
        if self.params.features.has(one_sided) && !matches!(placement, Placement::Exported(_)) {
            memory.register(&self.devices, access);
        }
        Ok(memory)
    }
}
