//! The functions of the C table.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use slotmap::{Key as _, KeyData};
use ucx_module::accelerator::DmaBuf;
use ucx_module::transport::{
    Action, Event, Identity, IfaceAddress, OnLink, PortFacts, PortSet, Registered, Remote, Rights,
    Route, Transfer,
};
use ucx_module::{Callback, Handle, Head, Settings, Status, Text, Transport, Writer};
use ucx_ucs::codec::Field;
use ucx_ucs::config::Config;
use ucx_ucs::span::{Span, SpanMut};
use ucx_ucs::status::{status, status_of};
use ucx_ucs::{Error, Result};
use ucx_verbs::{Device, Mr};

use crate::domain::Domain;
use crate::exit::OpenWorker;
use crate::wire;
use crate::worker::{Key, Worker};

type DomainHandle = Handle<Arc<Domain>>;
type WorkerHandle = Handle<OpenWorker>;

pub static TABLE: Transport<Arc<Domain>, OpenWorker, Vec<Mr>> = Transport {
    head: Head::of::<Transport>(),
    open_domain,
    describe_port,
    ports_near,
    route,
    register,
    register_dmabuf,
    open_worker,
    connect,
    enable_keepalive,
    send,
    send_short,
    ports_for,
    write_short,
    transfer,
    confirm,
    acked,
    abort,
    poll,
    arm,
    list_devices,
};

/// Runs `work` on a worker. A forked child gets `None`: the queues are its parent's.
#[inline(always)]
fn with<T>(worker: &mut WorkerHandle, work: impl FnOnce(&mut Worker) -> Option<T>) -> Option<T> {
    worker.unless_inherited_mut()?.with(work)
}

fn key_of(link: u64) -> Key {
    KeyData::from_ffi(link).into()
}

fn warn(error: io::Error) -> Error {
    tracing::warn!("going on without RDMA: {error}");
    Error::NoDevice
}

extern "C" fn list_devices(mut names: Writer<'_>) {
    let mut found = Vec::new();
    let listed = Device::open_all(|name| {
        found.push(name.to_owned());
        false
    });
    if let Err(error) = listed {
        tracing::debug!("no RDMA devices are listed: {error}");
    }
    names.write(&found.join("\n"));
}

extern "C" fn open_domain(settings: Settings<'_>) -> Option<DomainHandle> {
    let config = Config::from_values(|name| settings.get(name));
    Some(Handle::new(Arc::new(
        Domain::open(config).map_err(warn).ok()?,
    )))
}

extern "C" fn describe_port(
    domain: &DomainHandle,
    index: u32,
    facts: &mut PortFacts,
    mut name: Writer<'_>,
    mut description: Writer<'_>,
) -> Status {
    status(|| {
        let port = domain.survey.get(index as usize).ok_or(Error::NoElem)?;
        *facts = port.facts;
        name.write(&port.name);
        description.write(&port.description);
        Ok(())
    })
}

extern "C" fn ports_near(domain: &DomainHandle, bus: Text<'_>) -> PortSet {
    domain.ports_near(&bus.read()).unwrap_or(0)
}

extern "C" fn route(domain: &DomainHandle, peer: &IfaceAddress) -> Route {
    let route = || {
        let domain = domain.unless_inherited()?;
        let pairs = domain.pairs(&wire::IfaceAddress::take(&mut peer.bytes())?.ports);
        let mode = domain.mode_on(pairs.first()?, 0);
        Some(domain.route(&pairs, 0, mode))
    };
    route().unwrap_or_default()
}

#[allow(unsafe_code)]
unsafe extern "C" fn register(
    domain: &DomainHandle,
    ports: PortSet,
    address: usize,
    len: usize,
    rights: Rights,
    keys: &mut Registered,
) -> Option<Handle<Vec<Mr>>> {
    // SAFETY: if peers may write the memory, the core reaches it only through spans.
    let region = unsafe {
        domain
            .unless_inherited()?
            .register(ports, (address, len), rights)
    }?;
    Some(hand_over(ports, region, keys))
}

extern "C" fn register_dmabuf(
    domain: &DomainHandle,
    ports: PortSet,
    pages: &DmaBuf,
    rights: Rights,
    keys: &mut Registered,
) -> Option<Handle<Vec<Mr>>> {
    let region = domain
        .unless_inherited()?
        .register_dmabuf(ports, pages, rights)?;
    Some(hand_over(ports, region, keys))
}

fn hand_over(
    ports: PortSet,
    (mrs, rights): (Vec<Mr>, Rights),
    keys: &mut Registered,
) -> Handle<Vec<Mr>> {
    for (rail, mr) in mrs.iter().enumerate() {
        (keys.local.keys[rail], keys.remote.keys[rail]) = (mr.lkey, mr.rkey);
    }
    (keys.local.ports, keys.remote.ports) = (ports, ports);
    keys.rights = rights;
    Handle::new(mrs)
}

extern "C" fn open_worker(
    domain: &DomainHandle,
    identity: &Identity,
    address: &mut IfaceAddress,
    descriptor: &mut c_int,
) -> Option<WorkerHandle> {
    let mut open = || {
        let inherited = || io::Error::other("the context was made before a fork");
        let worker = Worker::open(domain.unless_inherited().ok_or_else(inherited)?, *identity)?;
        (*address, *descriptor) = (
            IfaceAddress::new(&worker.address().to_bytes()),
            worker.descriptor(),
        );
        Ok(Handle::new(OpenWorker::new(worker)))
    };
    open().map_err(warn).ok()
}

extern "C" fn connect(
    worker: &mut WorkerHandle,
    peer: &Identity,
    address: &IfaceAddress,
    has_fallback: bool,
    link: &mut u64,
) -> Status {
    let address = wire::IfaceAddress::take(&mut address.bytes());
    let found: Option<Result<_>> = with(worker, |worker| {
        Some(worker.connect(peer, address?, has_fallback))
    });
    status(|| {
        *link = found.ok_or(Error::Unreachable)??.data().as_ffi();
        Ok(())
    })
}

extern "C" fn enable_keepalive(worker: &mut WorkerHandle, link: u64) {
    with(worker, |worker| worker.enable_keepalive(key_of(link)));
}

extern "C" fn send(
    worker: &mut WorkerHandle,
    link: u64,
    kind: u8,
    most: usize,
    mut fill: Callback<'_, *mut u8, usize>,
) -> bool {
    let fill = |room: SpanMut<'_>| fill.call(room.as_ptr()).min(room.len());
    with(worker, |worker| worker.send(key_of(link), kind, most, fill)).is_some()
}

extern "C" fn send_short(worker: &mut WorkerHandle, link: u64, kind: u8, bytes: Span<'_>) -> bool {
    with(worker, |worker| {
        worker.send_short(key_of(link), kind, bytes)
    })
    .is_some()
}

extern "C" fn ports_for(
    worker: &mut WorkerHandle,
    link: u64,
    action: Action,
    preferred: PortSet,
    remote: PortSet,
) -> PortSet {
    with(worker, |worker| {
        worker.ports_for(key_of(link), action, preferred, remote)
    })
    .unwrap_or(0)
}

extern "C" fn write_short(
    worker: &mut WorkerHandle,
    link: u64,
    token: u64,
    bytes: Span<'_>,
    remote: &Remote,
) -> bool {
    with(worker, |worker| {
        worker.write_short(key_of(link), token, bytes, remote)
    })
    .is_some()
}

#[allow(unsafe_code)]
unsafe extern "C" fn transfer(worker: &mut WorkerHandle, link: u64, transfer: &Transfer) -> Status {
    // SAFETY: the core keeps the local bytes until the transfer's event or its link's end.
    let start = |worker: &mut Worker| Some(unsafe { worker.transfer(key_of(link), transfer) });
    status_of(with(worker, start).unwrap_or(Err(Error::NoResource)))
}

extern "C" fn confirm(worker: &mut WorkerHandle, link: u64) -> u64 {
    with(worker, |worker| worker.confirm(key_of(link))).unwrap_or(u64::MAX)
}

extern "C" fn acked(worker: &mut WorkerHandle, link: u64) -> u64 {
    with(worker, |worker| worker.acked(key_of(link))).unwrap_or(0)
}

extern "C" fn abort(worker: &mut WorkerHandle, link: u64) {
    with(worker, |worker| worker.disconnect(key_of(link)));
}

extern "C" fn poll(
    worker: &mut WorkerHandle,
    is_tick: bool,
    mut report: Callback<'_, *const OnLink<'_>, ()>,
) -> usize {
    let report = |link: Key, event: Event<'_>| {
        report.call(std::ptr::from_ref(&OnLink(link.data().as_ffi(), event)).cast());
    };
    with(worker, |worker| Some(worker.poll(is_tick, report))).unwrap_or(0)
}

extern "C" fn arm(worker: &mut WorkerHandle, is_receiving: bool, timeout: &mut u64) -> bool {
    let (is_idle, left) =
        with(worker, |worker| Some(worker.arm(is_receiving))).unwrap_or((true, None));
    *timeout = left
        .and_then(|it| it.as_nanos().try_into().ok())
        .unwrap_or(u64::MAX);
    is_idle
}
