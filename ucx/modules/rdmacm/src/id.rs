//! librdmacm's IDs, which are its sockets. Each has an event channel of its own.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::net::SocketAddrAny;
use ucx_rdma_sys::{self as sys, call};
use ucx_ucs::identity::ProcessId;

/// The private data of a call and of its acceptance, which keeps other programs out.
const HELLO: &[u8] = b"UXRM\x01";
/// The kernel can miss a neighbour's quick answer, and then looks again only when this is over.
const DEVICE_MILLISECONDS: c_int = 250;
const ROUTE_MILLISECONDS: c_int = 10_000;
/// A lost packet is repeated after 4.096 µs times 2 to this power, which is 0.27 s.
const ACK_TIMEOUT: u8 = 16;
/// To Soft-RoCE, 7 means for ever.
const RETRIES: u8 = 6;

/// The library keeps its devices open, and a forked child must not use its parent's.
static FIRST_USER: OnceLock<ProcessId> = OnceLock::new();

/// Opens the libraries, and checks that the kernel has its part.
pub fn start() -> Result<(), String> {
    // SAFETY: a module is started once, before any other use.
    unsafe { sys::open().and_then(|()| sys::open_manager()) }?;
    let unusable = |error| format!("librdmacm cannot open /dev/infiniband/rdma_cm: {error}");
    Channel::new().map(drop).map_err(unusable)
}

/// For a function that returns -1 and sets `errno`.
pub fn checked(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For a function that returns null and sets `errno`.
pub fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

struct Channel(NonNull<sys::rdma_event_channel>);

impl Channel {
    fn new() -> io::Result<Self> {
        // SAFETY: it takes no argument.
        let channel = made(unsafe { call!(ucx_manager.rdma_create_event_channel()) }).map(Self)?;
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(channel)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.0.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its ID has been destroyed.
        unsafe { call!(ucx_manager.rdma_destroy_event_channel(self.0.as_ptr())) };
    }
}

/// What has happened to an ID.
pub enum Event {
    /// A listener has been called. After an error the caller has been turned away.
    ConnectRequest(io::Result<Id>),
    FoundDevice,
    /// The search for the device may be repeated.
    NoNeighbour,
    FoundRoute,
    /// The private data counts only for the caller.
    Connected {
        has_hello: bool,
    },
    Failed(Errno),
    Other,
}

pub struct Id {
    id: NonNull<sys::rdma_cm_id>,
    channel: Channel,
}

impl Id {
    /// One at `address`, and on its device unless that is a wildcard.
    pub fn bound(address: SocketAddr) -> io::Result<Self> {
        if !FIRST_USER.get_or_init(ProcessId::current).is_current() {
            return Err(Errno::OPNOTSUPP.into());
        }
        let (channel, mut id) = (Channel::new()?, ptr::null_mut());
        let (events, space) = (channel.0.as_ptr(), sys::RDMA_PS_TCP);
        // SAFETY: the channel outlives the ID.
        checked(unsafe {
            call!(ucx_manager.rdma_create_id(events, &mut id, ptr::null_mut(), space))
        })?;
        let (id, address) = (made(id)?, SocketAddrAny::from(address));
        let own = Self { id, channel };
        // SAFETY: the ID is alive, and the address is only read.
        checked(unsafe { call!(ucx_manager.rdma_bind_addr(own.raw(), address.as_ptr() as _)) })?;
        // SAFETY: the ID keeps its device, if it has one.
        let device = unsafe { (*own.raw()).verbs.as_ref().map(|open| *open.device) };
        match device.is_none_or(|device| device.transport_type == sys::IBV_TRANSPORT_IB) {
            true => Ok(own),
            // iWARP's calls are TCP connections, and would arrive at the listener's socket.
            false => Err(Errno::NODEV.into()),
        }
    }

    /// Takes over the ID of a call, whose event must have been acknowledged.
    fn of_request(id: NonNull<sys::rdma_cm_id>, has_hello: bool) -> io::Result<Self> {
        let channel = match has_hello {
            true => Channel::new(),
            false => Err(Errno::PROTO.into()),
        };
        let moved = channel.and_then(|channel| {
            // SAFETY: the ID is ours, and the channel outlives it.
            checked(unsafe {
                call!(ucx_manager.rdma_migrate_id(id.as_ptr(), channel.0.as_ptr()))
            })?;
            Ok(Self { id, channel })
        });
        // SAFETY: the ID is ours, and is used no more.
        moved.inspect_err(|_| unsafe {
            call!(ucx_manager.rdma_reject(id.as_ptr(), ptr::null(), 0));
            call!(ucx_manager.rdma_destroy_id(id.as_ptr()));
        })
    }

    pub fn raw(&self) -> *mut sys::rdma_cm_id {
        self.id.as_ptr()
    }

    /// This end and the other, as far as they are known.
    pub fn ends(&self) -> [Option<SocketAddr>; 2] {
        [sys::ucx_local_address, sys::ucx_peer_address].map(|address_of| {
            // SAFETY: the ID has room for any address, and fills the rest with zeros.
            let address = unsafe {
                let len = size_of::<libc::sockaddr_in6>() as _;
                SocketAddrAny::read(address_of(self.raw()).cast(), len)
            };
            address.try_into().ok()
        })
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the ID is alive. The kernel lowers the backlog to its own limit.
        let outcome = checked(unsafe { call!(ucx_manager.rdma_listen(self.raw(), c_int::MAX)) });
        // The port is ours already. It is an iWARP device that wants TCP's too.
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Errno::NODEV.into(),
            _ => error,
        })
    }

    /// Leads to [`Event::FoundDevice`].
    pub fn find_device(&self, peer: SocketAddr) -> io::Result<()> {
        let peer = SocketAddrAny::from(peer);
        let (id, to) = (self.raw(), peer.as_ptr() as _);
        // SAFETY: the ID is alive, and the address is only read.
        checked(unsafe {
            call!(ucx_manager.rdma_resolve_addr(id, ptr::null_mut(), to, DEVICE_MILLISECONDS))
        })
    }

    /// Leads to [`Event::FoundRoute`].
    pub fn find_route(&self) -> io::Result<()> {
        self.hasten_retries();
        // SAFETY: the ID is alive.
        checked(unsafe { call!(ucx_manager.rdma_resolve_route(self.raw(), ROUTE_MILLISECONDS)) })
    }

    /// A kernel before 5.1 refuses, and waits its own 2 s.
    fn hasten_retries(&self) {
        // SAFETY: the ID is alive.
        unsafe { sys::ucx_set_ack_timeout(self.raw(), ACK_TIMEOUT) };
    }

    /// Leads to [`Event::Connected`]. It needs a QP.
    pub fn connect(&self) -> io::Result<()> {
        // SAFETY: the ID is alive, and the terms are copied.
        checked(unsafe { call!(ucx_manager.rdma_connect(self.raw(), &mut params())) })
    }

    /// The same for the ID of a call.
    pub fn accept(&self) -> io::Result<()> {
        self.hasten_retries();
        // SAFETY: the ID is alive, and the terms are copied.
        checked(unsafe { call!(ucx_manager.rdma_accept(self.raw(), &mut params())) })
    }

    /// Fails with `EAGAIN` if there is none.
    pub fn next_event(&self) -> io::Result<Event> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is alive. The event and its private data last until they are
        // acknowledged, and every kind of event of this port space has the same parameters.
        let (kind, status, id, has_hello) = unsafe {
            checked(call!(
                ucx_manager.rdma_get_cm_event(self.channel.0.as_ptr(), &mut raw)
            ))?;
            let (event, params) = (*raw, (*raw).param.conn);
            let has_hello = !params.private_data.is_null()
                && std::slice::from_raw_parts(
                    params.private_data.cast(),
                    params.private_data_len.into(),
                )
                .starts_with(HELLO);
            call!(ucx_manager.rdma_ack_cm_event(raw));
            (event.event, event.status, event.id, has_hello)
        };
        tracing::trace!("rdmacm reports event {kind} with status {status}");
        Ok(match kind {
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                Event::ConnectRequest(Self::of_request(made(id)?, has_hello))
            }
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => Event::FoundDevice,
            sys::RDMA_CM_EVENT_ADDR_ERROR if status == -libc::ETIMEDOUT => Event::NoNeighbour,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::FoundRoute,
            sys::RDMA_CM_EVENT_ESTABLISHED => Event::Connected { has_hello },
            sys::RDMA_CM_EVENT_ADDR_ERROR
            | sys::RDMA_CM_EVENT_ROUTE_ERROR
            | sys::RDMA_CM_EVENT_UNREACHABLE => Event::Failed(Errno::HOSTUNREACH),
            sys::RDMA_CM_EVENT_REJECTED => Event::Failed(Errno::CONNREFUSED),
            sys::RDMA_CM_EVENT_CONNECT_ERROR | sys::RDMA_CM_EVENT_DISCONNECTED => {
                Event::Failed(Errno::CONNRESET)
            }
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::Failed(Errno::NODEV),
            _ => Event::Other,
        })
    }
}

fn params() -> sys::rdma_conn_param {
    sys::rdma_conn_param {
        private_data: HELLO.as_ptr().cast(),
        private_data_len: HELLO.len() as u8,
        retry_count: RETRIES,
        ..Default::default()
    }
}

impl AsFd for Id {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: its QP has been destroyed, and its events are acknowledged. The kernel
        // tells the peer, whatever the state.
        unsafe { call!(ucx_manager.rdma_destroy_id(self.raw())) };
    }
}
