//! The transports under upstream's names. Each is a component with one memory domain.

#![forbid(unsafe_code)]

use std::sync::{Arc, LazyLock};

use ucx_ucs::config::Config;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

use crate::address::Locality;
pub use crate::cm::DEVICE_ADDRESS_LEN;
use crate::md::Regions;
use crate::resource::{Devices, MEMORY_DEVICE, resources};
use crate::sys::cross_memory::Process;
use crate::sys::host;
use crate::tl::{self_, shm, tcp};
use crate::transport::ResourceKind;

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
}

/// A transport.
#[derive(Debug)]
pub struct Component {
    /// Its name, and that of its memory domain.
    pub name: &'static str,
    /// How far it reaches.
    pub kind: ResourceKind,
    /// How it gets at a peer's memory.
    pub reach: Reach,
    /// An rkey belongs to a component, not to one of its open domains.
    pub(super) regions: LazyLock<Arc<Regions>>,
}

static COMPONENTS: [Component; 5] = [
    Component::new(self_::NAME, ResourceKind::Loopback, Reach::Own),
    Component::new(tcp::NAME, ResourceKind::Network, Reach::Messages),
    Component::new("sysv", ResourceKind::IntraNode, Reach::Mapping),
    Component::new(shm::NAME, ResourceKind::IntraNode, Reach::Mapping),
    Component::new(shm::DIRECT_NAME, ResourceKind::IntraNode, Reach::Kernel),
];

impl Component {
    const fn new(name: &'static str, kind: ResourceKind, reach: Reach) -> Self {
        let regions: LazyLock<_> = LazyLock::new(|| Regions::new(false));
        Self {
            name,
            kind,
            reach,
            regions,
        }
    }

    /// Those that work on this host.
    pub fn present() -> impl Iterator<Item = &'static Self> {
        (COMPONENTS.iter()).filter(|component| component.reach != Reach::Kernel || kernel_copies())
    }

    /// Whether it has active messages and atomic operations.
    pub fn has_messages(&self) -> bool {
        self.reach != Reach::Kernel
    }

    /// Whether a peer's memory can be loaded from and stored to.
    #[inline]
    pub fn has_pointers(&self) -> bool {
        matches!(self.reach, Reach::Own | Reach::Mapping)
    }

    /// Whether its interfaces can be slept on.
    pub fn has_events(&self) -> bool {
        matches!(self.reach, Reach::Mapping | Reach::Messages)
    }

    /// Whether it reaches other hosts, and so has a connection manager.
    pub fn is_network(&self) -> bool {
        self.kind == ResourceKind::Network
    }

    /// What the names of its own settings start with.
    pub fn config_prefix(&self) -> &'static str {
        match self.reach {
            Reach::Own => "SELF_",
            Reach::Mapping => "SHM_",
            Reach::Kernel => "CMA_",
            Reach::Messages => "TCP_",
        }
    }

    /// Refuses any name but its own, which is also that of its domain and its transport.
    pub fn check_name(&self, what: &str, name: &str) -> Result {
        if name != self.name {
            tracing::error!("the {what} of {0} is '{0}', not '{name}'", self.name);
            return Err(Error::NoDevice);
        }
        Ok(())
    }

    /// The names of its devices.
    pub fn devices(&self, config: &Config) -> Result<Vec<String>> {
        if !self.is_network() {
            return Ok(vec![MEMORY_DEVICE.to_owned()]);
        }
        let found = resources(&self.narrow(config, "all")?).into_iter();
        Ok(found.map(|resource| resource.device).collect())
    }

    /// Only this transport, on only `device`.
    pub(super) fn on_device(&self, device: &str, config: &Config) -> Result<Devices> {
        let present = self.devices(config)?;
        if !present.iter().any(|name| name == device) {
            let (name, present) = (self.name, present.join(", "));
            tracing::error!("{name} has no device '{device}'; it has: {present}");
            return Err(Error::NoDevice);
        }
        Devices::discover(&self.narrow(config, device)?)
    }

    /// The caller names what it wants, so the settings that choose transports do not apply.
    fn narrow(&self, config: &Config, devices: &str) -> Result<Config> {
        let transports = match self.reach {
            Reach::Kernel => "sm",
            _ => self.name,
        };
        let mut config = config.clone();
        if self.reach == Reach::Kernel {
            config.modules = Config::default().modules;
        }
        config
            .modify("TLS", transports)
            .and_then(|()| config.modify("NET_DEVICES", devices))
            .and_then(|()| config.modify("SHM_DEVICES", "all"))
            .and_then(|()| config.modify("SELF_DEVICES", "all"))
            .map_err(|error| error.status())?;
        Ok(config)
    }
}

/// Emulators and some containers lack the system call.
fn kernel_copies() -> bool {
    let (source, mut copy) = ([1u8], [0]);
    Process::new(std::process::id() as libc::pid_t)
        .is_some_and(|this| (this.read(copy.as_mut_slice().into(), source.as_ptr() as u64)).is_ok())
}

impl Reach {
    /// The address of this host's device.
    pub fn device_address(self) -> [u8; DEVICE_ADDRESS_LEN] {
        let here = host::locality();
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
