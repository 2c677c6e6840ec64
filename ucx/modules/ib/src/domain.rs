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
        let (mut usable, mut unusable) = (Vec::new(), Vec::new());
        for (name, port) in allowed_ports(&config)? {
            match port {
                Ok(port) => usable.push(Arc::new(port)),
                Err(reason) => unusable.push((name, reason)),
            }
        }
        rank(&mut usable);
        let mut ports = usable.clone();
        ports.truncate(MAX_PORTS.min(config.max_rndv_rails.max(1) as usize));
        if let Some(Err(error)) = ports.first().map(|port| try_pinning(port, &config)) {
            tracing::warn!("going on without RDMA: {error}");
            unusable.extend(
                usable
                    .drain(..)
                    .map(|port| (port.name.clone(), error.to_string())),
            );
            ports.clear();
        }
        let described = usable.iter().enumerate().map(|(index, port)| Surveyed {
            name: port.name.clone(),
            description: describe(port),
            facts: PortFacts {
                bandwidth: port.bandwidth,
                modes: modes_of(port, &config),
                is_used: index < ports.len(),
            },
        });
        let refused = unusable.into_iter().map(|(name, description)| Surveyed {
            name,
            description,
            facts: PortFacts::default(),
        });
        Ok(Self {
            survey: described.chain(refused).collect(),
            modes: (ports.iter()).fold(Modes::MAX, |modes, port| modes & modes_of(port, &config)),
            ports,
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
        let register = |port: &Arc<Port>| {
            // SAFETY: the caller's promise.
            let with =
                |more| unsafe { Mr::new(&port.pd, address, len, self.access(rights) | more) };
            with(0).or_else(
                |error| match port.has_odp && rights & table::REMOTE_ATOMIC == 0 {
                    true => with(sys::IBV_ACCESS_ON_DEMAND).map_err(|_| error),
                    false => Err(error),
                },
            )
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
        let (rights, file, len) = (
            rights & !table::REMOTE_ATOMIC,
            (pages.descriptor, pages.offset),
            pages.len,
        );
        let access = self.access(rights);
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

type Named = (String, Result<Port, String>);

fn allowed_ports(config: &Config) -> io::Result<Vec<Named>> {
    let devices = &config.net_devices;
    let may_be_named = |device: &str| {
        let is_its = |name: &String| {
            name.split(':')
                .next()
                .is_some_and(|it| it.eq_ignore_ascii_case(device))
        };
        devices.named().is_empty() || devices.named().iter().any(is_its)
    };
    let mut ports = Vec::new();
    for (name, device) in Device::open_all(may_be_named)? {
        let count = device
            .as_ref()
            .map_or(1, |device| device.attr.phys_port_cnt);
        for number in 1..=count {
            let name = format!("{name}:{number}");
            if !devices.allows(&name) {
                continue;
            }
            let port = match &device {
                Ok(device) => Port::open(device, &name, number, config),
                Err(error) => Err(error.to_string()),
            };
            let port = port.and_then(|port| match modes_of(&port, config) {
                0 => {
                    Err("it lacks what rc_verbs needs, and UCX_TLS leaves out ud_verbs".to_owned())
                }
                _ => Ok(port),
            });
            ports.push((name, port));
        }
    }
    Ok(ports)
}

fn modes_of(port: &Port, config: &Config) -> Modes {
    let can_connect = port.limits().max_srq > 0 && port.address.max_rd_atomic > 0;
    let mode = |mode, is_there: bool| if is_there { mode } else { 0 };
    mode(table::RC, can_connect && config.tls.allows("rc_verbs"))
        | mode(table::UD, config.tls.allows("ud_verbs"))
}

/// Sorts the best first: the fastest, and of those the nearest to this thread's memory. Ports that
/// are at least half as fast as the fastest count as equal to it.
fn rank(ports: &mut [Arc<Port>]) {
    let Some(fastest) = ports
        .iter()
        .map(|port| port.bandwidth)
        .max()
        .filter(|_| ports.len() > 1)
    else {
        return;
    };
    let (topology, cpus) = (Topology::of_this_machine(), allowed_cpus());
    ports.sort_by_cached_key(|port| {
        let device = port.name.split(':').next().unwrap_or_default();
        let device = topology.class_device("infiniband", device);
        let latency = device.map_or(0.0, |device| {
            topology.memory_distance(&device, &cpus).latency
        });
        let is_slow = port.bandwidth * 2 < fastest;
        (
            is_slow,
            (latency * 1e9) as u64,
            Reverse(port.bandwidth),
            port.name.clone(),
        )
    });
}

/// A worker pins its buffers at its first link, when it is too late to choose another transport.
fn try_pinning(port: &Arc<Port>, config: &Config) -> ucx_verbs::Result {
    let Depths {
        sends, receives, ..
    } = Depths::new(port, config);
    let needed = u64::from(sends + receives) * MAX_MESSAGE as u64;
    match memlock_limit() {
        // A privileged process may pass the limit, so only a try can tell.
        Some(limit) if limit < 2 * needed => {
            Buffers::new(&port.pd, sends + receives, MAX_MESSAGE).map(drop)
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
