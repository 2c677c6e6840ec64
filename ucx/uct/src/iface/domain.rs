//! An open memory domain, and the devices of its transports.

#![forbid(unsafe_code)]

use ucx_abi::{UCS_MEMORY_TYPE_HOST, ucs_memory_type_t};
use ucx_ucs::config::Config;
use ucx_ucs::identity::ProcessId;
use ucx_ucs::{Error, Result};

use super::component::{Component, Reach};
use crate::module::{Gpu, Kind};
use crate::resource::{Devices, MEMORY_DEVICE, resources};
use crate::tl::{rdma, self_, shm};

/// A transport on a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlResource {
    /// The transport's name.
    pub transport: &'static str,
    /// The device's name.
    pub device: String,
}

#[derive(Debug)]
struct Hca {
    resources: Vec<TlResource>,
    /// The resource with which memory is registered. An rkey has the key of one port, so there is
    /// none if several could use it.
    registering: Option<(TlResource, Devices)>,
    process: ProcessId,
}

/// An open memory domain. Any thread may use it.
#[derive(Debug)]
pub struct Md {
    /// What kind it is.
    pub component: &'static Component,
    /// Its name.
    pub name: &'static str,
    /// The driver of a domain for GPUs.
    pub gpu: Option<Gpu>,
    hca: Option<Hca>,
    config: Config,
}

/// The caller names what it wants, so the settings that choose transports do not apply.
fn narrow(config: &Config, transports: &str, devices: &str) -> Result<Config> {
    let mut config = config.clone();
    config
        .modify("TLS", transports)
        .and_then(|()| config.modify("NET_DEVICES", devices))
        .and_then(|()| config.modify("SHM_DEVICES", "all"))
        .and_then(|()| config.modify("SELF_DEVICES", "all"))
        .map_err(|error| error.status())?;
    Ok(config)
}

impl Hca {
    fn open(name: &str, config: &Config) -> Result<Self> {
        let mut resources = Vec::new();
        for port in rdma::ports(&narrow(config, "ib", name)?) {
            resources.extend(port.transports().map(|transport| TlResource {
                transport,
                device: port.name.clone(),
            }));
        }
        let accessing = resources.iter().filter(|it| it.transport != "ud_verbs");
        let registering = match Vec::from_iter(accessing)[..] {
            [only] => {
                let devices = Devices::discover(&narrow(config, only.transport, &only.device)?)?;
                Some((only.clone(), devices))
            }
            _ => None,
        };
        Ok(Self {
            resources,
            registering,
            process: ProcessId::current(),
        })
    }
}

impl Md {
    /// Opens one of the component's [domains](Component::domains). A GPU's driver is left as it is.
    pub fn open(component: &'static Component, name: &str, config: &Config) -> Result<Self> {
        let domains = component.domains(|| config.clone());
        let name = component.choose("memory domain", name, &domains)?;
        let (mut gpu, mut hca) = (None, None);
        match component.module {
            Some(_) if component.reach == Reach::Hca => hca = Some(Hca::open(name, config)?),
            Some(module) => {
                gpu = Some(module.dormant_gpu(config).map_err(|off| {
                    tracing::error!("cannot open the memory domain {name}: {off}");
                    Error::NoDevice
                })?);
            }
            None => {}
        }
        Ok(Self {
            component,
            name,
            gpu,
            hca,
            config: config.clone(),
        })
    }

    /// Its transports on each of their devices. This initialises a GPU's driver.
    pub fn resources(&self) -> Result<Vec<TlResource>> {
        self.resources_with(&self.config)
    }

    fn resources_with(&self, config: &Config) -> Result<Vec<TlResource>> {
        let transport = self.component.transports[0];
        let devices = match (&self.hca, self.gpu) {
            (Some(hca), _) => return Ok(hca.resources.clone()),
            (_, Some(gpu)) if gpu.wake().is_err() => Vec::new(),
            (_, Some(gpu)) if gpu.name() == "cuda" => vec![gpu.name().to_owned()],
            (_, Some(_)) => vec![self.name.to_owned()],
            _ if self.component.is_network() => {
                let found = resources(&narrow(config, transport, "all")?);
                found.into_iter().map(|it| it.device).collect()
            }
            _ => vec![MEMORY_DEVICE.to_owned()],
        };
        let on = |device| TlResource { transport, device };
        Ok(devices.into_iter().map(on).collect())
    }

    /// What an interface opens: only that transport, on only that device.
    pub(super) fn devices_for(&self, wanted: &TlResource, config: &Config) -> Result<Devices> {
        let present = self.resources_with(config)?;
        let present = present.iter().filter(|it| it.transport == wanted.transport);
        let names = Vec::from_iter(present.map(|it| it.device.as_str()));
        let what = format!("{} device", wanted.transport);
        self.component.choose(&what, &wanted.device, &names)?;
        if self.hca.as_ref().is_some_and(|it| !it.process.is_current()) {
            let name = self.name;
            tracing::error!(
                "the memory domain {name} was opened before a fork, and belongs to the parent; open a new one in the child"
            );
            return Err(Error::Unsupported);
        }
        let registering = self.hca.as_ref().and_then(|it| it.registering.as_ref());
        if let Some((_, devices)) = registering.filter(|it| it.0 == *wanted) {
            return Ok(devices.clone());
        }
        // Where there are no messages, a link serves only to find the peer and to notice its end.
        let (transports, device) = match self.component.reach {
            Reach::Own | Reach::GpuCopy => (self_::NAME, MEMORY_DEVICE),
            Reach::GpuIpc => (shm::NAME, MEMORY_DEVICE),
            Reach::Kernel => ("sm", MEMORY_DEVICE),
            _ => (wanted.transport, wanted.device.as_str()),
        };
        let mut config = narrow(config, transports, device)?;
        if self.component.reach == Reach::Kernel {
            config.modules = Config::default().modules;
        }
        Devices::discover(&config)
    }

    /// The HCA with which its memory is registered.
    pub(super) fn registering(&self) -> Option<&Devices> {
        Some(&self.hca.as_ref()?.registering.as_ref()?.1)
    }

    /// The `UCS_MEMORY_TYPE_*` of what its transports reach.
    pub fn memory_types(&self) -> Vec<ucs_memory_type_t> {
        let kinds: &[Kind] = match self.component.reach {
            Reach::GpuCopy => &[Kind::HOST, Kind::DEVICE, Kind::MANAGED],
            Reach::GpuIpc => &[Kind::DEVICE],
            _ => &[Kind::HOST],
        };
        let of = |&kind| (self.gpu).map_or(UCS_MEMORY_TYPE_HOST, |gpu| gpu.memory_type(kind));
        kinds.iter().map(of).collect()
    }

    /// The driver of a domain that allocates and recognises its vendor's memory.
    pub fn allocating_gpu(&self) -> Option<Gpu> {
        self.gpu.filter(|_| self.component.reach == Reach::GpuCopy)
    }
}
