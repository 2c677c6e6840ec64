//! Completion queues, and the descriptor on which they announce news.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{fmt, io, ptr};

use ucx_rdma_sys::{self as sys, call};

use super::{Device, Owned, checked};

/// The most completions that one poll takes.
const BATCH: usize = 32;

/// A descriptor that is readable once an armed queue has a new completion.
pub struct Channel {
    channel: Owned<sys::ibv_comp_channel>,
    _device: Arc<Device>,
}

impl Channel {
    fn new(device: &Arc<Device>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let channel = unsafe { call!(ucx_verbs.ibv_create_comp_channel(device.context.raw())) };
        let channel = Self {
            channel: Owned::new("make a completion channel", channel)?,
            _device: Arc::clone(device),
        };
        rustix::io::ioctl_fionbio(&channel, true)?;
        Ok(channel)
    }

    fn clear(&self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel does not block, and an event's queue cannot be destroyed until the
        // event is acknowledged.
        unsafe {
            while call!(ucx_verbs.ibv_get_cq_event(self.channel.raw(), &mut queue, &mut context))
                == 0
            {
                call!(ucx_verbs.ibv_ack_cq_events(queue, 1));
            }
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.channel.raw()).fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its queue has been destroyed.
        unsafe { call!(ucx_verbs.ibv_destroy_comp_channel(self.channel.raw())) };
    }
}

/// Why a WR has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WcError(sys::ibv_wc_status);

impl WcError {
    /// The peer has not answered.
    pub fn is_silence(self) -> bool {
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
    /// fault, which a read meets only when its answer arrives.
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
        let name = unsafe { CStr::from_ptr(call!(ucx_verbs.ibv_wc_status_str(self.0))) };
        name.to_string_lossy().fmt(f)
    }
}

/// The end of a WR. After a fault only `id` and `qpn` mean anything.
#[derive(Clone, Copy, Debug)]
pub struct Wc {
    pub id: u64,
    pub qpn: u32,
    pub fault: Option<WcError>,
    pub len: usize,
    pub immediate: Option<u32>,
}

/// It breaks for good if it overflows, so its users count their WRs.
pub struct Cq {
    pub(super) queue: Owned<sys::ibv_cq>,
    pub channel: Option<Channel>,
    _device: Arc<Device>,
}

impl Cq {
    pub fn new(device: &Arc<Device>, capacity: u32, can_wake: bool) -> io::Result<Arc<Self>> {
        let channel = can_wake.then(|| Channel::new(device)).transpose()?;
        let raw = channel
            .as_ref()
            .map_or(ptr::null_mut(), |it| it.channel.raw());
        let (context, capacity) = (device.context.raw(), capacity as i32);
        // SAFETY: the context is open, and the channel outlives the queue.
        let queue =
            unsafe { call!(ucx_verbs.ibv_create_cq(context, capacity, ptr::null_mut(), raw, 0)) };
        Ok(Arc::new(Self {
            queue: Owned::new("make a completion queue", queue)?,
            channel,
            _device: Arc::clone(device),
        }))
    }

    /// Appends a batch to `found`.
    #[inline]
    pub fn poll(&self, found: &mut Vec<Wc>) -> io::Result<()> {
        let mut batch = [MaybeUninit::<sys::ibv_wc>::uninit(); BATCH];
        // SAFETY: the queue is alive, and the batch has room for that many.
        let count =
            unsafe { sys::ucx_poll_cq(self.queue.raw(), BATCH as i32, batch.as_mut_ptr().cast()) };
        let count =
            usize::try_from(count).map_err(|_| io::Error::other("a completion queue is broken"))?;
        found.extend(batch[..count].iter().map(|entry| {
            let entry = entry.as_ptr();
            // SAFETY: the library has written these fields: the last three only after a success.
            unsafe {
                let fault = Some(WcError((*entry).status)).filter(|it| it.0 != sys::IBV_WC_SUCCESS);
                let is_receive = fault.is_none() && (*entry).opcode & sys::IBV_WC_RECV != 0;
                let has_immediate = is_receive && (*entry).wc_flags & sys::IBV_WC_WITH_IMM != 0;
                Wc {
                    id: (*entry).wr_id,
                    qpn: (*entry).qp_num,
                    fault,
                    len: if is_receive {
                        (*entry).byte_len as usize
                    } else {
                        0
                    },
                    immediate: has_immediate
                        .then(|| u32::from_be((*entry).__bindgen_anon_1.imm_data)),
                }
            }
        }));
        Ok(())
    }

    /// Makes the next completion announce itself. Earlier ones do not, so a poll must follow.
    pub fn arm(&self) -> io::Result<()> {
        self.channel.as_ref().inspect(|channel| channel.clear());
        // SAFETY: the queue is alive.
        checked("ask for completion events", unsafe {
            sys::ucx_req_notify_cq(self.queue.raw())
        })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: its QPs held it, and every event that was read is acknowledged.
        unsafe { call!(ucx_verbs.ibv_destroy_cq(self.queue.raw())) };
    }
}
