//! The IDs of librdmacm, which are its sockets. Each has an event channel of its own.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::SocketAddrAny;

use crate::library::{load_rdmacm, load_verbs, rdmacm};
use crate::{Cq, Device, Error, Owned, Pd, Qp, QpDepths, Result, checked, sys};

/// Opens the libraries, and checks that the kernel has its part. The rest may be used only then.
pub fn load() -> std::result::Result<(), String> {
    load_verbs().and(load_rdmacm())?;
    let unusable = |error: Error| {
        format!(
            "librdmacm cannot open /dev/infiniband/rdma_cm: {}",
            error.errno
        )
    };
    Channel::new().map(drop).map_err(unusable)
}

struct Channel(Owned<sys::rdma_event_channel, ()>);

impl Channel {
    fn new() -> Result<Self> {
        const ATTEMPT: &str = "make an event channel";
        // SAFETY: it takes no argument.
        let channel = unsafe { (rdmacm().rdma_create_event_channel)() };
        let channel = Self(Owned::new(
            ATTEMPT,
            channel,
            rdmacm().rdma_destroy_event_channel,
        )?);
        rustix::io::ioctl_fionbio(channel.fd(), true).map_err(Error::of(ATTEMPT))?;
        Ok(channel)
    }

    fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.0.raw()).fd) }
    }
}

/// Destroying it tells the peer, whatever the state.
pub(crate) struct RawId(Owned<sys::rdma_cm_id>, Channel);

/// What has happened to an ID.
pub struct Event {
    /// An `RDMA_CM_EVENT_` constant.
    pub kind: u32,
    /// For some kinds, a negated `errno`.
    pub status: c_int,
    /// What the peer has passed to `connect` or `accept`, perhaps padded with zeros.
    pub private_data: Vec<u8>,
    /// The new ID of a connect request. After an error, the request has been rejected.
    pub request: Option<Result<CmId>>,
}

/// A listener, or one end of an RC connection. Its descriptor is readable when it has an event.
pub struct CmId {
    qp: Option<Qp>,
    id: Arc<RawId>,
}

impl CmId {
    /// One at `address`, and on its HCA unless that is a wildcard.
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let (cm, channel, mut id) = (rdmacm(), Channel::new()?, ptr::null_mut());
        // SAFETY: the channel is live, and is kept with the ID. The address is only read.
        unsafe {
            checked(
                "make an ID",
                (cm.rdma_create_id)(channel.0.raw(), &mut id, ptr::null_mut(), sys::RDMA_PS_TCP),
            )?;
            let own = Self::own(Owned::new("make an ID", id, cm.rdma_destroy_id)?, channel);
            checked(
                "bind",
                (cm.rdma_bind_addr)(id, SocketAddrAny::from(address).as_ptr().cast()),
            )?;
            Ok(own)
        }
    }

    fn own(id: Owned<sys::rdma_cm_id>, channel: Channel) -> Self {
        Self {
            qp: None,
            id: Arc::new(RawId(id, channel)),
        }
    }

    /// Moves the ID of a connect request to a channel of its own.
    fn of_request(id: *mut sys::rdma_cm_id) -> Result<Self> {
        let id = Owned::new("accept", id, rdmacm().rdma_destroy_id)?;
        let channel = Channel::new()?;
        // SAFETY: both are live, and the request's event has been acknowledged.
        checked("accept", unsafe {
            (rdmacm().rdma_migrate_id)(id.raw(), channel.0.raw())
        })?;
        Ok(Self::own(id, channel))
    }

    fn raw(&self) -> *mut sys::rdma_cm_id {
        self.id.0.raw()
    }

    /// Its HCA, once it has one.
    pub fn device(&self) -> Result<Arc<Device>> {
        extern "C" fn leave_open(_: *mut sys::ibv_context) -> c_int {
            0
        }
        // SAFETY: the ID is live.
        let context = ptr::NonNull::new(unsafe { (*self.raw()).verbs });
        let context = context.ok_or(Error::of("find the device")(Errno::NODEV))?;
        Device::new(Owned(context, leave_open), Some(Arc::clone(&self.id)))
    }

    /// This end and the other, as far as they are known.
    pub fn addresses(&self) -> [Option<SocketAddr>; 2] {
        // SAFETY: the ID is live.
        let route = unsafe { (*self.raw()).route };
        [route.src_storage, route.dst_storage].map(|storage| {
            let len = size_of::<libc::sockaddr_in6>() as _;
            // SAFETY: the storage is longer than that, and is padded with zeros.
            unsafe { SocketAddrAny::read((&raw const storage).cast(), len) }
                .try_into()
                .ok()
        })
    }

    /// Listens, with the longest backlog that the kernel allows.
    pub fn listen(&mut self) -> Result {
        // SAFETY: the ID is live.
        checked("listen", unsafe {
            (rdmacm().rdma_listen)(self.raw(), c_int::MAX)
        })
    }

    /// Starts to find the HCA and the next hop that lead to `peer`.
    pub fn resolve_addr(&mut self, peer: SocketAddr, milliseconds: c_int) -> Result {
        let (peer, resolve) = (SocketAddrAny::from(peer), rdmacm().rdma_resolve_addr);
        // SAFETY: the ID is live, and the address is only read.
        checked("resolve the address", unsafe {
            resolve(self.raw(), ptr::null(), peer.as_ptr().cast(), milliseconds)
        })
    }

    /// Starts to find the route.
    pub fn resolve_route(&mut self, milliseconds: c_int) -> Result {
        // SAFETY: the ID is live.
        checked("resolve the route", unsafe {
            (rdmacm().rdma_resolve_route)(self.raw(), milliseconds)
        })
    }

    /// Sets the ACK timeout to 4.096 µs times 2 to this `power`. A kernel before 5.1 ignores it.
    pub fn set_ack_timeout(&mut self, power: u8) {
        let (level, name) = (
            sys::RDMA_OPTION_ID as _,
            sys::RDMA_OPTION_ID_ACK_TIMEOUT as _,
        );
        // SAFETY: the ID is live, and the option has one byte.
        unsafe {
            (rdmacm().rdma_set_option)(self.raw(), level, name, (&raw const power).cast(), 1)
        };
    }

    /// Makes its RC QP, which the library connects.
    pub fn create_qp(&mut self, pd: &Arc<Pd>, cq: &Arc<Cq>, depths: QpDepths) -> Result<&Qp> {
        // SAFETY: the ID, the PD and the CQ are live. The library refuses a second QP, and uses
        // this one only in calls that borrow `self`, which keeps it.
        let create = |init: &mut _| unsafe {
            match (rdmacm().rdma_create_qp)(self.raw(), pd.pd.raw(), init) {
                0 => (*self.raw()).qp,
                _ => ptr::null_mut(),
            }
        };
        let qp = Qp::by(create, sys::IBV_QPT_RC, (pd, cq, None), depths)?;
        Ok(self.qp.insert(qp))
    }

    /// That QP.
    pub fn qp(&self) -> Option<&Qp> {
        self.qp.as_ref()
    }

    /// Connects, or accepts if it `is_passive`. It needs its QP.
    pub fn establish(&mut self, is_passive: bool, private_data: &[u8], retry_count: u8) -> Result {
        let mut param = sys::rdma_conn_param {
            private_data: private_data.as_ptr(),
            private_data_len: private_data.len() as u8,
            retry_count,
            ..Default::default()
        };
        let call = if is_passive {
            rdmacm().rdma_accept
        } else {
            rdmacm().rdma_connect
        };
        // SAFETY: the ID is live, and the parameters are copied.
        checked("connect", unsafe { call(self.raw(), &mut param) })
    }

    /// Fails with `EAGAIN` if there is none.
    pub fn next_event(&mut self) -> Result<Event> {
        let (cm, mut raw) = (rdmacm(), ptr::null_mut());
        // SAFETY: the channel is live. The event and its private data last until it is acknowledged,
        // and in this port space every kind of event has an `rdma_conn_param`.
        let (event, private_data) = unsafe {
            checked(
                "take an event",
                (cm.rdma_get_cm_event)(self.id.1.0.raw(), &mut raw),
            )?;
            let (event, param) = (*raw, (*raw).param);
            let data = ptr::slice_from_raw_parts(param.private_data, param.private_data_len.into());
            let data = data.as_ref().unwrap_or_default().to_vec();
            (cm.rdma_ack_cm_event)(raw);
            (event, data)
        };
        let is_request = event.event == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
        Ok(Event {
            kind: event.event,
            status: event.status,
            private_data,
            request: is_request.then(|| Self::of_request(event.id)),
        })
    }
}

impl AsFd for CmId {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.id.1.fd()
    }
}
