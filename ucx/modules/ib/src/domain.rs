//! The ports that a context uses, and its registered memory.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::io::Errno;
use ucx_module::accelerator::DmaBuf;
use ucx_module::transport::{self as table, MAX_MESSAGE, MAX_PORTS, Modes, PortFacts, Rights};
use ucx_ucs::config::Config;
use ucx_ucs::topology::{Topology, allowed_cpus};
use ucx_verbs::{Buffers, Device, Mr, memlock_limit, sys};

use crate::addressing::ip_of;
use crate::port::Port;
use crate::worker::Depths;

/// A port that the settings allow.
pub struct Surveyed {
    pub name: String,
    /// What it is, or why it is unusable.
    pub description: String,
    pub facts: PortFacts,
}

impl Surveyed {
    fn unusable(name: &str, why: impl ToString) -> Self {
        Self {
            name: name.to_owned(),
            description: why.to_string(),
            facts: PortFacts::default(),
        }
    }
}

pub struct Domain {
    pub config: Config,
    pub ports: Vec<Arc<Port>>,
    /// The transports that all of them have, and that the settings allow.
    pub modes: Modes,
    /// Those ports first, and then the others.
    pub survey: Vec<Surveyed>,
    has_warned: AtomicBool,
}

impl Domain {
    pub fn open(config: Config) -> io::Result<Self> {
        let (mut usable, mut unusable) = open_ports(&config)?;
        rank(&mut usable);
        if let Some(Err(error)) = usable.first().map(|port| try_pinning(port, &config)) {
            tracing::warn!("going on without RDMA: {error}");
            let refused = |port: Arc<Port>| Surveyed::unusable(&port.name, error);
            unusable.extend(usable.drain(..).map(refused));
        }
        let used = MAX_PORTS.min(config.max_rndv_rails.max(1) as usize);
        let described = usable.iter().enumerate().map(|(index, port)| Surveyed {
            name: port.name.clone(),
            description: describe(port),
            facts: PortFacts {
                bandwidth: port.bandwidth,
                modes: port.modes,
                is_used: index < used,
            },
        });
        let survey = described.chain(unusable).collect();
        usable.truncate(used);
        Ok(Self {
            survey,
            modes: usable.iter().fold(Modes::MAX, |all, port| all & port.modes),
            ports: usable,
            config,
            has_warned: AtomicBool::new(false),
        })
    }

    /// Returns an MR for each port, and the rights that they grant.
    ///
    /// # Safety
    /// As for [`Mr::new`].
    #[allow(unsafe_code)]
    pub unsafe fn register(
        &self,
        address: usize,
        len: usize,
        mut rights: Rights,
    ) -> Option<(Vec<Mr>, Rights)> {
        if !self.ports.iter().all(|port| self.trusts_atomics(port)) {
            rights &= !table::REMOTE_ATOMIC;
        }
        let access = self.access(rights);
        let register = |port: &Arc<Port>| {
            // SAFETY: the caller's promise covers any remote write that `access` allows.
            let with = |access| unsafe { Mr::new(&port.pd, address, len, access) };
            match with(access) {
                Err(error) if port.has_odp && rights & table::REMOTE_ATOMIC == 0 => {
                    with(access | sys::IBV_ACCESS_ON_DEMAND).map_err(|_| error)
                }
                outcome => outcome,
            }
        };
        // The data is copied instead, so only a limit is worth a warning, and only once.
        let log = |error: ucx_verbs::Error| {
            if error.errno == Errno::NOMEM && !self.has_warned.swap(true, Relaxed) {
                tracing::warn!("{len} bytes go without RDMA, by copy: {error}");
            } else {
                tracing::debug!("{len} bytes go without RDMA, by copy: {error}");
            }
        };
        let mrs: Result<_, _> = self.ports.iter().map(register).collect();
        Some((mrs.map_err(log).ok()?, rights))
    }

    /// Many HCAs and kernels cannot, which is worth no warning.
    pub fn register_dmabuf(&self, pages: &DmaBuf, rights: Rights) -> Option<(Vec<Mr>, Rights)> {
        let (rights, len) = (rights & !table::REMOTE_ATOMIC, pages.len);
        let (access, file) = (self.access(rights), (pages.descriptor, pages.offset));
        let register = |port: &Arc<Port>| Mr::of_dmabuf(&port.pd, file, pages.start, len, access);
        let log = |error| tracing::debug!("{len} bytes of a GPU go through the host: {error}");
        let mrs: Result<_, _> = self.ports.iter().map(register).collect();
        Some((mrs.map_err(log).ok()?, rights))
    }

    /// Most HCAs' atomics are not atomic with the CPU's, which serves other peers.
    fn trusts_atomics(&self, port: &Port) -> bool {
        match self.config.ib_atomics.0 {
            None => port.limits().atomic_cap == sys::IBV_ATOMIC_GLOB,
            Some(is_on) => is_on && port.limits().atomic_cap != sys::IBV_ATOMIC_NONE,
        }
    }

    fn access(&self, rights: Rights) -> u32 {
        // Verbs lets no peer write what the HCA may not write locally.
        let write = sys::IBV_ACCESS_LOCAL_WRITE;
        let relaxed = match self.config.ib_pci_relaxed_ordering.0 {
            Some(false) => 0,
            _ => sys::IBV_ACCESS_RELAXED_ORDERING,
        };
        let meanings = [
            (table::LOCAL_WRITE, write),
            (table::REMOTE_READ, sys::IBV_ACCESS_REMOTE_READ),
            (table::REMOTE_WRITE, write | sys::IBV_ACCESS_REMOTE_WRITE),
            (table::REMOTE_ATOMIC, write | sys::IBV_ACCESS_REMOTE_ATOMIC),
            (table::UNORDERED, relaxed),
        ];
        let granted = meanings
            .into_iter()
            .filter(|(right, _)| rights & right != 0);
        granted.fold(0, |access, (_, flags)| access | flags)
    }
}

/// Opens the ports that `UCX_NET_DEVICES` allows, and explains those that are unusable.
fn open_ports(config: &Config) -> io::Result<(Vec<Arc<Port>>, Vec<Surveyed>)> {
    let devices = &config.net_devices;
    let may_be_named = |device: &str| {
        let is_its = |port: &String| device_of(port).eq_ignore_ascii_case(device);
        devices.named().is_empty() || devices.named().iter().any(is_its)
    };
    let (mut usable, mut unusable) = (Vec::new(), Vec::new());
    for (name, device) in Device::open_all(may_be_named)? {
        for number in 1..=device.as_ref().map_or(1, |it| it.attr.phys_port_cnt) {
            let name = format!("{name}:{number}");
            match &device {
                _ if !devices.allows(&name) => {}
                Ok(device) => match Port::open(device, &name, number, config) {
                    Ok(port) => usable.push(Arc::new(port)),
                    Err(why) => unusable.push(Surveyed::unusable(&name, why)),
                },
                Err(why) => unusable.push(Surveyed::unusable(&name, why)),
            }
        }
    }
    Ok((usable, unusable))
}

fn device_of(port: &str) -> &str {
    port.split(':').next().unwrap_or_default()
}

/// Sorts the best first: the fastest, and of those the nearest to this thread's memory. Ports that
/// are at least half as fast as the fastest count as equal to it.
fn rank(ports: &mut [Arc<Port>]) {
    if ports.len() < 2 {
        return;
    }
    let fastest = ports.iter().fold(0, |most, port| port.bandwidth.max(most));
    let (topology, cpus) = (Topology::of_this_machine(), allowed_cpus());
    ports.sort_by_cached_key(|port| {
        let device = topology.class_device("infiniband", device_of(&port.name));
        let distance = device.map(|device| topology.memory_distance(&device, &cpus));
        let latency = distance.map_or(0, |it| (it.latency * 1e9) as u64);
        let is_slow = port.bandwidth * 2 < fastest;
        (is_slow, latency, Reverse(port.bandwidth), port.name.clone())
    });
}

/// A worker pins its buffers at its first link, when it is too late to choose another transport.
fn try_pinning(port: &Arc<Port>, config: &Config) -> ucx_verbs::Result {
    let depths = Depths::new(port, config);
    let count = depths.sends + depths.receives;
    match memlock_limit() {
        // A privileged process may pass the limit, so only a try can tell.
        Some(limit) if limit < 2 * u64::from(count) * MAX_MESSAGE as u64 => {
            Buffers::new(&port.pd, count, MAX_MESSAGE).map(drop)
        }
        _ => Ok(()),
    }
}

fn describe(port: &Port) -> String {
    let address = &port.address;
    let mut text = format!(
        "{}, GID {} at index {}, MTU {}",
        address.layer,
        ip_of(address.gid),
        port.ah_attr.grh.sgid_index,
        address.mtu
    );
    if address.lid != 0 {
        text += &format!(", LID {}, partition {:#x}", address.lid, address.pkey);
    }
    if port.has_odp {
        text += ", paging on demand";
    }
    text
}
