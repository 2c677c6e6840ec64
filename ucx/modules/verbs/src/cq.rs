//! Completion queues.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{fmt, ptr};

use rustix::io::Errno;

use crate::library::verbs;
use crate::{Device, Error, Owned, Result, checked, sys};

/// Why a WR has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WcError(u32);

impl WcError {
    /// The peer has not answered.
    pub fn is_timeout(self) -> bool {
        matches!(
            self.0,
            sys::IBV_WC_RETRY_EXC_ERR | sys::IBV_WC_RNR_RETRY_EXC_ERR
        )
    }

    /// Its QP had failed before.
    pub fn is_flush(self) -> bool {
        self.0 == sys::IBV_WC_WR_FLUSH_ERR
    }

    /// The peer has refused it, and has carried out no later one. That is not so after a local
    /// error, which a read meets only when its response arrives.
    pub fn is_bad_access(self) -> bool {
        matches!(
            self.0,
            sys::IBV_WC_REM_ACCESS_ERR | sys::IBV_WC_REM_INV_REQ_ERR
        )
    }
}

impl fmt::Display for WcError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: the library has a static name for any number.
        let name = unsafe { CStr::from_ptr((verbs().ibv_wc_status_str)(self.0)) };
        name.to_string_lossy().fmt(f)
    }
}

/// A work completion.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Wc(sys::ibv_wc);

impl Wc {
    /// The id of its WR.
    pub fn wr_id(&self) -> u64 {
        self.0.wr_id
    }

    /// The number of its QP.
    pub fn qpn(&self) -> u32 {
        self.0.qp_num
    }

    /// `None` after a success.
    pub fn error(&self) -> Option<WcError> {
        (self.0.status != sys::IBV_WC_SUCCESS).then_some(WcError(self.0.status))
    }

    /// The bytes that a receive has taken.
    pub fn byte_len(&self) -> usize {
        self.error().map_or(self.0.byte_len as usize, |_| 0)
    }

    /// The immediate data that a receive has taken.
    pub fn imm(&self) -> Option<u32> {
        let has_imm = self.error().is_none() && self.0.wc_flags & sys::IBV_WC_WITH_IMM != 0;
        has_imm.then_some(u32::from_be(self.0.imm_data))
    }
}

/// A completion queue. It breaks for good if it overflows, so its users count their WRs.
pub struct Cq {
    pub(crate) cq: Owned<c_void>,
    channel: Option<Owned<sys::ibv_comp_channel>>,
    device: Arc<Device>,
}

impl Cq {
    /// Makes one, with a completion channel if it `can_wake`.
    pub fn new(device: &Arc<Device>, capacity: u32, can_wake: bool) -> Result<Arc<Self>> {
        let (verbs, context) = (verbs(), device.context.raw());
        let channel = can_wake.then(|| {
            // SAFETY: the context is live.
            let channel = unsafe { (verbs.ibv_create_comp_channel)(context) };
            Owned::new(
                "make a completion channel",
                channel,
                verbs.ibv_destroy_comp_channel,
            )
        });
        let channel = channel.transpose()?;
        let events = channel.as_ref().map_or(ptr::null_mut(), Owned::raw);
        // SAFETY: the context and the channel are live.
        let cq = unsafe {
            (verbs.ibv_create_cq)(context, capacity as c_int, ptr::null_mut(), events, 0)
        };
        let cq = Self {
            cq: Owned::new("make a CQ", cq, verbs.ibv_destroy_cq)?,
            channel,
            device: Arc::clone(device),
        };
        if let Some(fd) = cq.fd() {
            rustix::io::ioctl_fionbio(fd, true).map_err(Error::of("make a completion channel"))?;
        }
        Ok(Arc::new(cq))
    }

    /// The channel's descriptor, which is readable once the armed CQ has a new completion.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        (self.channel.as_ref())
            .map(|channel| unsafe { BorrowedFd::borrow_raw((*channel.raw()).fd) })
    }

    /// Fills the start of `wcs`, and returns the count.
    #[inline]
    pub fn poll(&self, wcs: &mut [Wc]) -> Result<usize> {
        let (poll, room) = (self.device.ops().poll_cq, wcs.len() as c_int);
        // SAFETY: the CQ is live, and there is room for that many.
        let count = unsafe { poll(self.cq.raw(), room, wcs.as_mut_ptr().cast()) };
        usize::try_from(count).map_err(|_| Error::of("poll a CQ")(Errno::IO))
    }

    /// Makes the descriptor unreadable until the next completion. Earlier ones raise no event, so
    /// a poll must follow.
    pub fn arm(&self) -> Result {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel and its only CQ are live. Each event is acknowledged at once, as the
        // CQ's destruction requires.
        checked("ask for completion events", unsafe {
            let mut take =
                |it: &Owned<_>| (verbs().ibv_get_cq_event)(it.raw(), &mut cq, &mut context) == 0;
            while self.channel.as_ref().is_some_and(&mut take) {
                (verbs().ibv_ack_cq_events)(self.cq.raw(), 1);
            }
            (self.device.ops().req_notify_cq)(self.cq.raw(), 0)
        })
    }
}
