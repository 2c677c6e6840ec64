//! The components, under upstream's names. All but `ib` have one memory domain and one transport.

#![forbid(unsafe_code)]

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock, OnceLock};

use rustc_hash::FxBuildHasher;
use ucx_ucs::config::Config;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

use crate::address::Locality;
pub use crate::cm::DEVICE_ADDRESS_LEN;
use crate::md::Regions;
use crate::module::{CUDA, IB, Known, ROCM};
use crate::sys::cross_memory::Process;
use crate::sys::host;
use crate::tl::{rdma, self_, shm, tcp};

/// How a transport gets at a peer's memory. The value marks its addresses and rkeys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Reach {
    /// The memory is this process's own.
    Own = 0xa1,
    /// By mapping it, if the domain has allocated it.
    Mapping = 0xa2,
    /// By cross-memory attach.
    Kernel = 0xa3,
    /// By software RMA.
    Messages = 0xa4,
    /// By the HCAs where they can, and otherwise by software RMA.
    Hca = 0xa5,
    /// The memory is this process's own, and a GPU's driver copies it.
    GpuCopy = 0xa6,
    /// A GPU's driver maps it and copies it.
    GpuIpc = 0xa7,
}

/// A kind of memory domain.
#[derive(Debug)]
pub struct Component {
    /// Its name.
    pub name: &'static str,
    /// The transports that its domains may have.
    pub transports: &'static [&'static str],
    /// How they get at a peer's memory.
    pub reach: Reach,
    pub(super) module: Option<&'static Known>,
    /// An rkey belongs to a component, not to one of its open domains.
    pub(super) regions: LazyLock<Arc<Regions>>,
}

static COMPONENTS: [Component; 10] = [
    Component::new(self_::NAME, &[self_::NAME], Reach::Own, None),
    Component::new(tcp::NAME, &[tcp::NAME], Reach::Messages, None),
    Component::new("sysv", &["sysv"], Reach::Mapping, None),
    Component::new(shm::NAME, &[shm::NAME], Reach::Mapping, None),
    Component::new(shm::DIRECT_NAME, &[shm::DIRECT_NAME], Reach::Kernel, None),
    Component::new(
        "ib",
        &["rc_verbs", "ud_verbs", "srd"],
        Reach::Hca,
        Some(&IB),
    ),
    Component::new("cuda_cpy", &["cuda_copy"], Reach::GpuCopy, Some(&CUDA)),
    Component::new("cuda_ipc", &["cuda_ipc"], Reach::GpuIpc, Some(&CUDA)),
    Component::new("rocm_cpy", &["rocm_copy"], Reach::GpuCopy, Some(&ROCM)),
    Component::new("rocm_ipc", &["rocm_ipc"], Reach::GpuIpc, Some(&ROCM)),
];

impl Component {
    const fn new(
        name: &'static str,
        transports: &'static [&'static str],
        reach: Reach,
        module: Option<&'static Known>,
    ) -> Self {
        let regions: LazyLock<_> = LazyLock::new(|| Regions::new(false));
        Self {
            name,
            transports,
            reach,
            module,
            regions,
        }
    }

    /// Those that work on this host. A module is loaded only as a context would load it, and no
    /// device is opened.
    pub fn present(config: &Config) -> impl Iterator<Item = &'static Self> {
        COMPONENTS.iter().filter(|it| match it.module {
            Some(module) => module.if_present(config).is_some(),
            None => it.reach != Reach::Kernel || kernel_copies(),
        })
    }

    /// The names of its memory domains: those of the HCAs, or else its own.
    pub fn domains(&self, config: impl FnOnce() -> Config) -> Vec<&'static str> {
        // A client asks for their number first, and then for that many.
        static HCAS: OnceLock<Vec<String>> = OnceLock::new();
        if self.reach != Reach::Hca {
            return vec![self.name];
        }
        let names = HCAS.get_or_init(|| rdma::hca_names(&config()));
        names.iter().map(String::as_str).collect()
    }

    /// Whether it has active messages and atomic operations.
    pub fn has_messages(&self) -> bool {
        self.has_pointers() || self.is_network()
    }

    /// Whether a peer's memory can be loaded from and stored to.
    #[inline]
    pub fn has_pointers(&self) -> bool {
        matches!(self.reach, Reach::Own | Reach::Mapping)
    }

    /// Whether it registers the caller's memory. Clients do that for every zero-copy put or get,
    /// so only such a component has those.
    pub fn registers(&self) -> bool {
        self.reach != Reach::Mapping
    }

    /// Whether its interfaces can be slept on.
    pub fn has_events(&self) -> bool {
        self.reach == Reach::Mapping || self.is_network()
    }

    /// Whether an interface reaches only itself.
    pub fn is_loopback(&self) -> bool {
        matches!(self.reach, Reach::Own | Reach::GpuCopy)
    }

    /// Whether it reaches other hosts.
    pub fn is_network(&self) -> bool {
        matches!(self.reach, Reach::Messages | Reach::Hca)
    }

    /// Whether it has a connection manager.
    pub fn has_cm(&self) -> bool {
        self.reach == Reach::Messages
    }

    /// The length of a packed rkey. The longest have the section of a shared file or of a GPU.
    pub fn rkey_len(&self) -> usize {
        match self.reach {
            Reach::GpuIpc => 176,
            _ => 70,
        }
    }

    /// What the names of its own settings start with.
    pub fn config_prefix(&self) -> &'static str {
        match self.reach {
            Reach::Own => "SELF_",
            Reach::Mapping => "SHM_",
            Reach::Kernel => "CMA_",
            Reach::Messages => "TCP_",
            Reach::Hca => "IB_",
            Reach::GpuCopy | Reach::GpuIpc => "GPU_",
        }
    }

    /// The one of its transports that has this name.
    pub fn transport(&self, name: &str) -> Result<&'static str> {
        self.choose("transport", name, self.transports)
    }

    /// Finds `name`, or else says what there is.
    pub(super) fn choose<'a>(&self, what: &str, name: &str, among: &[&'a str]) -> Result<&'a str> {
        among.iter().copied().find(|&it| it == name).ok_or_else(|| {
            let (own, among) = (self.name, among.join(", "));
            let among = if among.is_empty() { "none" } else { &among };
            tracing::error!("{own} has no {what} '{name}'; it has: {among}");
            Error::NoDevice
        })
    }
}

/// Emulators and some containers lack the system call.
fn kernel_copies() -> bool {
    let (source, mut copy) = ([1u8], [0]);
    Process::new(std::process::id() as libc::pid_t)
        .is_some_and(|this| (this.read(copy.as_mut_slice().into(), source.as_ptr() as u64)).is_ok())
}

impl Reach {
    /// The address of a device of this host. Only a network has several to tell apart.
    pub fn device_address(self, device: &str) -> [u8; DEVICE_ADDRESS_LEN] {
        let mut here = host::locality();
        if matches!(self, Self::Messages | Self::Hca) {
            here.network_namespace ^= FxBuildHasher.hash_one(device);
        }
        let mut address = [self as u8; DEVICE_ADDRESS_LEN];
        address[1..9].copy_from_slice(&here.kernel.to_le_bytes());
        address[9..].copy_from_slice(&here.network_namespace.to_le_bytes());
        address
    }

    /// What follows the mark, if `address` has this transport's.
    pub(super) fn unmark(self, mut address: Span<'_>) -> Option<Span<'_>> {
        (address.pop() == Some([self as u8])).then_some(address)
    }

    /// Where a device of this transport is.
    pub(super) fn locate(self, device_address: Span<'_>) -> Option<Locality> {
        let mut fields = self.unmark(device_address)?;
        Some(Locality {
            kernel: u64::from_le_bytes(fields.pop()?),
            network_namespace: u64::from_le_bytes(fields.pop()?),
        })
    }
}
