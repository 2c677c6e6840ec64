//! The functions of the C table.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::sync::{Arc, Mutex};

use slotmap::{Key as _, KeyData};
use ucx_module::accelerator::DmaBuf;
use ucx_module::transport::{
    Event, Handle, Identity, IfaceAddress, PortFacts, Registered, Rights, Route, Transfer,
};
use ucx_module::{Callback, Head, Settings, Status, Transport, Writer};
use ucx_ucs::Error;
use ucx_ucs::config::Config;
use ucx_ucs::status::{status, status_of};

use crate::async_thread::{AsyncThread, Shared, lock};
use crate::domain::{Domain, Region};
use crate::wire::{self, Wire};
use crate::worker::{Key, Worker};

pub static TABLE: Transport = Transport {
    head: Head::of::<Transport>(),
    open_domain,
    close_domain,
    describe_port,
    register,
    deregister,
    open_worker,
    close_worker,
    route,
    connect,
    send,
    transfer,
    abort,
    poll,
    arm,
    register_dmabuf,
    confirm,
    acked,
    enable_keepalive,
};

struct OpenWorker {
    worker: Shared,
    domain: Arc<Domain>,
}

fn handle_of<T>(object: T) -> Handle {
    Box::into_raw(Box::new(object)).cast()
}

fn key_of(link: u64) -> Key {
    KeyData::from_ffi(link).into()
}

fn warn(error: io::Error) -> Error {
    tracing::warn!("going on without RDMA: {error}");
    Error::NoDevice
}

/// # Safety
/// The handle must be an open domain.
unsafe fn domain_at<'a>(domain: Handle) -> &'a Arc<Domain> {
    // SAFETY: `open_domain` made it of this type.
    unsafe { &*domain.cast() }
}

/// Runs `work` on a worker. A forked child gets `None`: the queues are its parent's, and the lock
/// may be held by a thread that it lacks.
///
/// # Safety
/// The handle must be an open worker.
#[inline(always)]
unsafe fn with_worker<T>(worker: Handle, work: impl FnOnce(&mut Worker) -> Option<T>) -> Option<T> {
    // SAFETY: `open_worker` made it of this type.
    let open = unsafe { &*worker.cast::<OpenWorker>() };
    if open.domain.is_inherited() {
        return None;
    }
    work(&mut lock(&open.worker))
}

extern "C" fn open_domain(settings: Settings<'_>, domain: &mut Handle) -> Status {
    status(|| {
        let config = Config::from_values(|name| settings.get(name));
        *domain = handle_of(Arc::new(Domain::open(config).map_err(warn)?));
        Ok(())
    })
}

unsafe extern "C" fn close_domain(domain: Handle) {
    status(|| {
        // SAFETY: `open_domain` made it, and the core uses it no more.
        let domain = unsafe { Box::from_raw(domain.cast::<Arc<Domain>>()) };
        if domain.is_inherited() {
            std::mem::forget(domain);
        }
        Ok(())
    });
}

unsafe extern "C" fn describe_port(
    domain: Handle,
    index: u32,
    facts: &mut PortFacts,
    mut name: Writer<'_>,
    mut description: Writer<'_>,
) -> Status {
    status(|| {
        // SAFETY: the core passes an open domain.
        let survey = &unsafe { domain_at(domain) }.survey;
        let port = survey.get(index as usize).ok_or(Error::NoElem)?;
        *facts = port.facts;
        name.write(&port.name);
        description.write(&port.description);
        Ok(())
    })
}

unsafe extern "C" fn register(
    domain: Handle,
    address: usize,
    len: usize,
    rights: Rights,
    registered: &mut Registered,
) -> Status {
    status(|| {
        // SAFETY: the core passes an open domain.
        let region = unsafe { domain_at(domain) }.register(address, len, rights)?;
        hand_over(region, registered);
        Ok(())
    })
}

unsafe extern "C" fn register_dmabuf(
    domain: Handle,
    pages: &DmaBuf,
    rights: Rights,
    registered: &mut Registered,
) -> Status {
    status(|| {
        // SAFETY: the core passes an open domain.
        let region = unsafe { domain_at(domain) }.register_dmabuf(pages, rights)?;
        hand_over(region, registered);
        Ok(())
    })
}

fn hand_over(region: Region, registered: &mut Registered) {
    for (port, mr) in region.mrs.iter().enumerate() {
        registered.local[port] = mr.lkey;
        registered.remote[port] = mr.rkey;
    }
    (registered.rights, registered.handle) = (region.rights, handle_of(region));
}

unsafe extern "C" fn deregister(mr: Handle) {
    status(|| {
        // SAFETY: `register` made it, and the core uses it no more.
        drop(unsafe { Box::from_raw(mr.cast::<Region>()) });
        Ok(())
    });
}

unsafe extern "C" fn open_worker(
    domain: Handle,
    identity: &Identity,
    can_sleep: bool,
    worker: &mut Handle,
    address: &mut IfaceAddress,
    descriptor: &mut c_int,
) -> Status {
    status(|| {
        // SAFETY: the core passes an open domain.
        let domain = Arc::clone(unsafe { domain_at(domain) });
        if domain.is_inherited() {
            return Err(warn(io::Error::other("the context was made before a fork")));
        }
        let opened = Worker::open(&domain, *identity, can_sleep).map_err(warn)?;
        (*address, *descriptor) = (
            IfaceAddress::new(&opened.address().pack()),
            opened.descriptor(),
        );
        let shared = Arc::new(Mutex::new(opened));
        AsyncThread::current().add(&shared).map_err(warn)?;
        *worker = handle_of(OpenWorker {
            worker: shared,
            domain,
        });
        Ok(())
    })
}

unsafe extern "C" fn close_worker(worker: Handle) {
    status(|| {
        // SAFETY: `open_worker` made it, and the core uses it no more.
        let open = unsafe { Box::from_raw(worker.cast::<OpenWorker>()) };
        if open.domain.is_inherited() {
            std::mem::forget(open);
        } else {
            AsyncThread::current().remove(&open.worker);
            lock(&open.worker).drain_and_disconnect();
        }
        Ok(())
    });
}

unsafe extern "C" fn route(worker: Handle, peer: &IfaceAddress) -> Route {
    let find = |worker: &mut Worker| {
        Some(
            worker
                .route(&wire::IfaceAddress::take(&mut peer.bytes())?)?
                .0,
        )
    };
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, find) }.unwrap_or_default()
}

unsafe extern "C" fn connect(
    worker: Handle,
    peer: &Identity,
    address: &IfaceAddress,
    link: &mut u64,
    route: &mut Route,
) -> Status {
    let connect = |worker: &mut Worker| {
        let address = wire::IfaceAddress::take(&mut address.bytes())?;
        Some(worker.connect(peer, address))
    };
    // SAFETY: the core passes an open worker.
    let found = unsafe { with_worker(worker, connect) }.unwrap_or(Err(Error::Unreachable));
    status_of(found.map(|found| (*link, *route) = (found.0.data().as_ffi(), found.1)))
}

unsafe extern "C" fn send(
    worker: Handle,
    link: u64,
    kind: u8,
    most: usize,
    mut fill: Callback<'_, *mut u8, usize>,
) -> bool {
    let send = |worker: &mut Worker| {
        worker.send(key_of(link), kind, most, |room| {
            fill.call(room.as_ptr()).min(room.len())
        })
    };
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, send) }.is_some()
}

unsafe extern "C" fn transfer(worker: Handle, link: u64, transfer: &Transfer) -> Status {
    // SAFETY: the core passes an open worker, and keeps the transfer's bytes for as long as needed.
    let started = unsafe { with_worker(worker, |it| Some(it.transfer(key_of(link), transfer))) };
    status_of(started.unwrap_or(Err(Error::NoResource)))
}

unsafe extern "C" fn abort(worker: Handle, link: u64) {
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, |worker| worker.disconnect(key_of(link))) };
}

unsafe extern "C" fn confirm(worker: Handle, link: u64) -> u64 {
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, |worker| worker.confirm(key_of(link))) }.unwrap_or(u64::MAX)
}

unsafe extern "C" fn acked(worker: Handle, link: u64) -> u64 {
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, |worker| worker.acked(key_of(link))) }.unwrap_or(0)
}

unsafe extern "C" fn enable_keepalive(worker: Handle, link: u64) {
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, |worker| worker.enable_keepalive(key_of(link))) };
}

unsafe extern "C" fn poll(
    worker: Handle,
    is_tick: bool,
    mut report: Callback<'_, *const Event<'_>, ()>,
) -> usize {
    let poll = |worker: &mut Worker| {
        Some(worker.poll(is_tick, |event| {
            report.call(std::ptr::from_ref(event).cast())
        }))
    };
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, poll) }.unwrap_or(0)
}

unsafe extern "C" fn arm(worker: Handle) -> bool {
    // SAFETY: the core passes an open worker.
    unsafe { with_worker(worker, |worker| Some(worker.arm())) }.unwrap_or(true)
}
