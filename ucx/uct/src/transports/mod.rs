//! A worker's transports behind one statically dispatched interface.

mod async_progress;
mod data;
mod idle;
mod progress;
mod report;
mod sockaddr;

use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use ucx_ucs::time::Interval;
use ucx_ucs::{Error, Result};

pub use self::idle::{CloseMsg, CloseStage, IdleLinks, LinkUser, Need};
use self::sockaddr::conn_of;
pub use self::sockaddr::{CmReceiver, ConnRequest};
use crate::address::{Address, WIRE_VERSION, WorkerId};
use crate::async_thread::Watchdog;
use crate::cm::{ConnId, ConnManager, Priority};
use crate::poller::{Poller, TICK};
use crate::resource::{Devices, MEMORY_DEVICE};
use crate::sys::host;
use crate::tl::rdma::{self, Rdma};
use crate::tl::self_::SelfTransport;
use crate::tl::shm::SharedMemory;
use crate::tl::tcp::{self, Tcp};
use crate::transport::{Lane, LinkId, Profile, ResourceKind, Traffic, Transport, TransportId};

/// Evaluates `$body` with the transport for `$tl`, or `$absent` if there is none. The CM is not one.
macro_rules! with_transport {
    ([$($borrow:tt)+] $transports:ident, $tl:expr, $absent:expr, |$transport:ident| $body:expr) => {
        match $tl {
            TransportId::Shm => match $($borrow)+ $transports.shm { Some($transport) => $body, None => $absent },
            TransportId::Tcp => match $($borrow)+ $transports.tcp { Some($transport) => $body, None => $absent },
            TransportId::Rdma => match $($borrow)+ $transports.rdma { Some($transport) => $body, None => $absent },
            TransportId::Self_ => match $($borrow)+ $transports.self_ { Some($transport) => $body, None => $absent },
            TransportId::Cm => $absent,
        }
    };
}
use with_transport;

/// The transports of one worker.
#[derive(Debug)]
pub struct Transports {
    shm: Option<SharedMemory>,
    /// Whether the settings allow that.
    wants_shm: bool,
    tcp: Option<Tcp>,
    self_: Option<SelfTransport>,
    rdma: Option<Box<Rdma>>,
    /// Made by the first listener or client.
    cm: Option<Box<ConnManager>>,
    cm_priority: Priority,
    /// The clients that were accepted, and have not chosen a link yet.
    accepted: FxHashMap<ConnId, Address>,
    poller: Arc<Poller>,
    address: Address,
    interval: Interval,
    last_poll: Instant,
    timer: Option<(Instant, LinkId)>,
    /// The bytes of peers' memory that were loaded and stored, by the transport of their link.
    accessed: [u64; TransportId::ALL.len()],

    watchdog: Option<Watchdog>,
    /// The next poll is a tick. After a sleep, the poller may hold the reason why it has ended.
    must_tick: bool,
    /// A flush has found a tick due, and has yet to do it.
    owes_tick: bool,
    /// Several threads use the worker, so a poll does not show that its sleeper has woken.
    is_shared: bool,
    may_be_asleep: bool,
}

impl Transports {
    /// Opens every transport in `devices` that works here. `can_sleep` enables wake-ups.
    pub fn open(devices: &Devices, can_sleep: bool) -> Result<Self> {
        let (identity, poller) = host::new_identity(can_sleep)
            .and_then(|identity| Ok((identity, Arc::new(Poller::new(can_sleep)?))))
            .inspect_err(|error| {
                tracing::error!("cannot create a worker: {}", host::explain(error))
            })?;

        let mut failures = Vec::new();
        let mut record = |name: &str, error| {
            failures.push((format!("{name}: {}", host::explain(&error)), error))
        };
        let self_ = devices.loopback.then(|| SelfTransport::new(identity.id));
        let shm = devices.shm.and_then(|settings| {
            SharedMemory::open(settings, identity, &poller)
                .map_err(|error| record("shared memory", error))
                .ok()
        });
        let tcp = devices.tcp.as_ref().and_then(|settings| {
            Tcp::open(settings, identity, &poller)
                .map_err(|error| record("tcp", error))
                .ok()
        });
        let rdma = devices.rdma.as_ref().and_then(|registry| {
            let opened = Rdma::open(registry, identity, &poller)?;
            opened.map_err(|error| record("RDMA", error)).ok()
        });
        if shm.is_none() && tcp.is_none() && rdma.is_none() && !failures.is_empty() {
            let reasons: Vec<_> = failures.iter().map(|(reason, _)| reason.as_str()).collect();
            tracing::error!(
                "cannot open a transport to other workers: {}",
                reasons.join("; ")
            );
            return Err(failures.swap_remove(0).1.into());
        }
        for (reason, error) in failures {
            match host::is_by_design(&error) {
                true => tracing::info!("going on without {reason}"),
                false => tracing::warn!("going on without {reason}"),
            }
        }

        let (can_pass, sysv) = shm.as_ref().map_or((false, None), SharedMemory::address);
        let address = Address {
            identity,
            wire_version: WIRE_VERSION,
            shm: can_pass,
            sysv,
            tcp: tcp.as_ref().map(Tcp::addresses).unwrap_or_default(),
            rdma: rdma.as_ref().map(|rdma| Box::new(rdma.address())),
            process: Some(host::process_name(std::process::id())),
        };
        let interval = Interval::new(TICK);
        Ok(Self {
            shm,
            wants_shm: devices.shm.is_some(),
            tcp,
            self_,
            rdma,
            cm: None,
            cm_priority: devices.cm_priority.clone(),
            accepted: FxHashMap::default(),
            poller,
            address,
            interval,
            last_poll: Instant::now(),
            timer: None,
            accessed: Default::default(),
            watchdog: None,
            must_tick: false,
            owes_tick: false,
            is_shared: false,
            may_be_asleep: false,
        })
    }

    /// How peers reach this worker.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// What the worker sleeps on.
    pub fn poller(&self) -> &Arc<Poller> {
        &self.poller
    }

    /// The route that [`connect`](Self::connect) would try first. Opens nothing.
    pub fn route(&self, peer: &Address) -> Option<Profile> {
        TransportId::ALL
            .into_iter()
            .find_map(|tl| with_transport!([&] self, tl, None, |t| t.profile_to(peer)))
    }

    /// The link to `peer`, opened if there is none yet. It may take some polls to come up.
    pub fn connect(&mut self, peer: &Address) -> Result<LinkId> {
        self.connect_by(&TransportId::ALL, peer)
    }

    fn connect_by(&mut self, tls: &[TransportId], peer: &Address) -> Result<LinkId> {
        // A sleeper has to arm the new link too.
        self.wake();
        let mut last_error = Error::Unreachable;
        let has_tcp = self.tcp.as_ref().is_some_and(|tcp| tcp.reaches(peer));
        for &tl in tls {
            let connected = match (tl, &mut self.rdma) {
                (TransportId::Rdma, Some(rdma)) => rdma
                    .reaches(peer)
                    .then(|| rdma.connect_or_stall(peer, has_tcp)),
                _ => {
                    with_transport!([&mut] self, tl, None, |t| t.reaches(peer).then(|| t.connect(peer)))
                }
            };
            match connected {
                Some(Ok(slot)) => return Ok(LinkId { tl, slot }),
                Some(Err(error)) => last_error = error,
                None => {}
            }
        }
        Err(last_error)
    }

    /// Whether nothing may be given to the link yet, since another transport may still replace it.
    /// A poll reports it settled or down.
    pub fn is_connecting(&self, link: LinkId) -> bool {
        let rdma = self.rdma.as_ref().filter(|_| link.tl == TransportId::Rdma);
        rdma.is_some_and(|rdma| rdma.is_connecting(link.slot))
    }

    /// Nothing is left that was sent to `peer`, so its next link may use any transport.
    pub fn forget(&mut self, peer: WorkerId) {
        self.rdma.iter_mut().for_each(|rdma| rdma.forget(peer));
    }

    /// The worker at the other end and the route to it, while the link lasts.
    pub fn describe(&self, link: LinkId) -> Option<(WorkerId, Profile)> {
        if let Some((id, cm)) = conn_of(link).zip(self.cm.as_ref()) {
            return cm.contains(id).then_some((WorkerId::UNKNOWN, tcp::PROFILE));
        }
        with_transport!([&] self, link.tl, None, |t| Some((t.peer_of(link.slot)?, t.profile_of(link.slot))))
    }

    /// The device of a link that is up.
    pub fn lane(&self, link: LinkId) -> Option<Lane> {
        match link.tl {
            TransportId::Tcp => self.tcp.as_ref()?.lane(link.slot),
            TransportId::Rdma => self.rdma.as_ref()?.lane(link.slot),
            TransportId::Cm => None,
            _ => Some(self.first_lane(&self.describe(link)?.1, None)),
        }
    }

    /// The device that a route to `peer` will try first.
    pub fn first_lane(&self, route: &Profile, peer: Option<&Address>) -> Lane {
        let is_rdma = rdma::MODES.iter().any(|mode| mode.1 == route.transport);
        match (&self.rdma, &self.tcp) {
            (Some(rdma), _) if is_rdma => rdma.first_lane(peer),
            (_, Some(tcp)) if route.kind == ResourceKind::Network => tcp.first_lane(peer),
            _ => Lane {
                device: MEMORY_DEVICE.to_owned(),
                bandwidth: route.messages.bandwidth,
            },
        }
    }

    /// Opens up to `most` links to the peer of `link`, each through another device. They may take
    /// some polls to come up. `None` if it is too early to tell, because `link` itself is not up.
    pub fn open_rails(&mut self, link: LinkId, peer: &Address, most: usize) -> Option<Vec<LinkId>> {
        match link.tl {
            TransportId::Tcp => {
                let slots = self.tcp.as_mut()?.open_rails(link.slot, peer, most)?;
                Some(
                    slots
                        .into_iter()
                        .map(|slot| LinkId { slot, ..link })
                        .collect(),
                )
            }
            TransportId::Cm => None,
            _ => Some(Vec::new()),
        }
    }

    /// Whether [`connect`](Self::connect) may give out the link. If not, whoever asked for it has to
    /// end it.
    pub fn is_shared(&self, link: LinkId) -> bool {
        match link.tl {
            TransportId::Tcp => self
                .tcp
                .as_ref()
                .is_some_and(|tcp| tcp.is_shared(link.slot)),
            tl => tl != TransportId::Cm,
        }
    }

    /// The peer of a link that is shared, and not down. `None` for this worker itself, which has both ends.
    pub fn sharer_of(&self, link: LinkId) -> Option<WorkerId> {
        let peer = with_transport!([&] self, link.tl, None, |t| t.peer_of(link.slot))?;
        (self.is_shared(link) && peer != self.address.worker()).then_some(peer)
    }

    /// Has a poll report the link to [`on_timer`](crate::Receiver::on_timer) at that time. There is one timer.
    pub fn set_timer(&mut self, timer: Option<(Instant, LinkId)>) {
        self.timer = timer;
    }

    /// Asks that an unreachable peer be reported within seconds, for the rest of the link's life.
    /// Other links wait out a network outage. The link need not be up yet.
    pub fn enable_keepalive(&mut self, link: LinkId) {
        if let Some((id, cm)) = conn_of(link).zip(self.cm.as_mut()) {
            cm.enable_keepalive(id);
        }
        with_transport!([&mut] self, link.tl, (), |t| t.enable_keepalive(link.slot));
    }

    /// Gives up on a link. A later poll reports it down.
    pub fn abort(&mut self, link: LinkId) {
        if let Some((id, cm)) = conn_of(link).zip(self.cm.as_mut()) {
            cm.end(id, Error::ConnectionReset);
        }
        with_transport!([&mut] self, link.tl, (), |t| t.abort(link.slot));
    }

    /// What each open transport has carried.
    pub fn traffic(&mut self) -> Vec<(&'static str, Traffic)> {
        let accessed = self.accessed;
        let of = |tl: TransportId| {
            let (name, traffic) = with_transport!([&mut] self, tl, None, |t| Some((t.profile().transport, *t.traffic())))?;
            Some((
                name,
                Traffic {
                    sent: traffic.sent + accessed[tl as usize],
                    ..traffic
                },
            ))
        };
        let built_in = [TransportId::Self_, TransportId::Shm, TransportId::Tcp];
        let mut all: Vec<_> = built_in.into_iter().filter_map(of).collect();
        all.extend(self.rdma.iter().flat_map(|rdma| rdma.traffic_by_name()));
        all
    }
}
