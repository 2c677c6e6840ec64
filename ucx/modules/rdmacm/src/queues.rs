//! The QP of a connection, with a buffer for each message that it will ever carry.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use ucx_module::cm::{MAX_MSG_LEN, MAX_MSGS};
use ucx_rdma_sys::{self as sys, call};

use crate::id::{Id, checked, made};

/// A request's id is its buffer's number. The receives have the first, and a probe has none.
const FIRST_SEND: usize = MAX_MSGS;
const PROBE: usize = 2 * MAX_MSGS;
const LEN: usize = 2 * MAX_MSGS * MAX_MSG_LEN;

/// For a function that returns the error's number. Some providers negate it, and some return -1
/// and set `errno`.
fn posted(code: i32) -> io::Result<()> {
    match code {
        0 | -1 => checked(code),
        _ => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

/// A pointer is null until its object has been made.
pub struct Queues {
    id: Rc<Id>,
    channel: NonNull<sys::ibv_comp_channel>,
    completions: *mut sys::ibv_cq,
    pair: *mut sys::ibv_qp,
    pages: *mut u8,
    region: *mut sys::ibv_mr,
    sent: usize,
    delivered: usize,
    is_probing: bool,
}

impl Queues {
    /// The ID must have its device.
    pub fn new(id: &Rc<Id>) -> io::Result<Self> {
        // SAFETY: the ID keeps its device open.
        let channel = made(unsafe { call!(ucx_verbs.ibv_create_comp_channel((*id.raw()).verbs)) })?;
        let mut queues = Self {
            id: Rc::clone(id),
            channel,
            completions: ptr::null_mut(),
            pair: ptr::null_mut(),
            pages: ptr::null_mut(),
            region: ptr::null_mut(),
            sent: 0,
            delivered: 0,
            is_probing: false,
        };
        rustix::io::ioctl_fionbio(&queues, true)?;
        queues.make_pair()?;
        queues.make_buffers()?;
        (0..MAX_MSGS).try_for_each(|buffer| queues.post_receive(buffer))?;
        queues.arm()?;
        Ok(queues)
    }

    fn make_pair(&mut self) -> io::Result<()> {
        let (id, channel, capacity) = (self.id.raw(), self.channel.as_ptr(), PROBE as i32 + 1);
        // SAFETY: the device is open, and the channel outlives the queue.
        self.completions = made(unsafe {
            call!(ucx_verbs.ibv_create_cq((*id).verbs, capacity, ptr::null_mut(), channel, 0))
        })?
        .as_ptr();
        let mut wanted = sys::ibv_qp_init_attr {
            send_cq: self.completions,
            recv_cq: self.completions,
            cap: sys::ibv_qp_cap {
                max_send_wr: MAX_MSGS as u32 + 1,
                max_recv_wr: MAX_MSGS as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: sys::IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: the queue outlives the pair, which gets the library's own protection domain.
        unsafe {
            checked(call!(ucx_manager.rdma_create_qp(
                id,
                ptr::null_mut(),
                &mut wanted
            )))?;
            self.pair = (*id).qp;
        }
        Ok(())
    }

    fn make_buffers(&mut self) -> io::Result<()> {
        let (rights, access) = (
            ProtFlags::READ | ProtFlags::WRITE,
            sys::IBV_ACCESS_LOCAL_WRITE,
        );
        // SAFETY: the kernel chooses the place, and the pages outlive their registration. Without
        // the advice, a fork on an old kernel would part them from the device.
        unsafe {
            let start = mm::mmap_anonymous(ptr::null_mut(), LEN, rights, MapFlags::PRIVATE)?;
            self.pages = start.cast();
            let _ = mm::madvise(start, LEN, Advice::LinuxDontFork);
            let (domain, address) = ((*self.pair).pd, start.expose_provenance() as u64);
            let region =
                call!(ucx_verbs.ibv_reg_mr_iova2(domain, start, LEN as _, address, access));
            self.region = made(region)?.as_ptr();
        }
        Ok(())
    }

    fn start(&self, buffer: usize) -> *mut u8 {
        self.pages.wrapping_add(buffer * MAX_MSG_LEN)
    }

    fn segment(&self, buffer: usize, len: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.start(buffer).addr() as u64,
            length: len as u32,
            // SAFETY: the region is alive.
            lkey: unsafe { (*self.region).lkey },
        }
    }

    fn post_receive(&self, buffer: usize) -> io::Result<()> {
        let mut segment = self.segment(buffer, MAX_MSG_LEN);
        let mut request = sys::ibv_recv_wr {
            wr_id: buffer as u64,
            next: ptr::null_mut(),
            sg_list: &mut segment,
            num_sge: 1,
        };
        // SAFETY: the buffer is the device's until its completion.
        match unsafe { sys::ucx_post_recv(self.pair, &mut request) }.is_null() {
            true => Ok(()),
            false => Err(Errno::IO.into()),
        }
    }

    pub fn send(&mut self, msg: &[u8]) -> io::Result<()> {
        if self.sent == MAX_MSGS || !(1..=MAX_MSG_LEN).contains(&msg.len()) {
            return Err(Errno::MSGSIZE.into());
        }
        let buffer = FIRST_SEND + self.sent;
        let mut segment = self.segment(buffer, msg.len());
        let mut request = sys::ibv_send_wr {
            wr_id: buffer as u64,
            sg_list: &mut segment,
            num_sge: 1,
            opcode: sys::IBV_WR_SEND,
            ..Default::default()
        };
        // SAFETY: the buffer has room, has not been used, and is not touched again.
        posted(unsafe {
            (self.start(buffer)).copy_from_nonoverlapping(msg.as_ptr(), msg.len());
            sys::ucx_post_send(self.pair, &mut request)
        })?;
        self.sent += 1;
        Ok(())
    }

    /// Writes no bytes, which needs no key, and which the peer's device has to acknowledge.
    pub fn probe(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_probing, true) {
            return Ok(());
        }
        let mut request = sys::ibv_send_wr {
            wr_id: PROBE as u64,
            opcode: sys::IBV_WR_RDMA_WRITE,
            ..Default::default()
        };
        // SAFETY: it names no memory.
        posted(unsafe { sys::ucx_post_send(self.pair, &mut request) })
    }

    /// Whether the peer has every message that was sent.
    pub fn is_delivered(&self) -> bool {
        self.delivered == self.sent
    }

    /// Makes the descriptor unreadable until the next completion.
    fn arm(&self) -> io::Result<()> {
        let (channel, mut queue, mut context) =
            (self.channel.as_ptr(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel does not block, and its only queue is alive.
        posted(unsafe {
            while call!(ucx_verbs.ibv_get_cq_event(channel, &mut queue, &mut context)) == 0 {
                call!(ucx_verbs.ibv_ack_cq_events(queue, 1));
            }
            sys::ucx_req_notify_cq(self.completions)
        })
    }

    /// Appends the messages that have arrived to `received`, also if a later request has failed.
    pub fn collect(&mut self, received: &mut Vec<u8>) -> io::Result<()> {
        let (armed, mut entry) = (self.arm(), sys::ibv_wc::default());
        loop {
            // SAFETY: the queue is alive, and there is room for one entry.
            match unsafe { sys::ucx_poll_cq(self.completions, 1, &mut entry) } {
                0 => return armed,
                1 => {}
                _ => return Err(Errno::IO.into()),
            }
            match (entry.status, entry.wr_id as usize) {
                (sys::IBV_WC_SUCCESS, buffer @ ..FIRST_SEND) => {
                    let len = MAX_MSG_LEN.min(entry.byte_len as usize);
                    // SAFETY: the device has given the buffer back.
                    received.extend(unsafe { std::slice::from_raw_parts(self.start(buffer), len) });
                }
                (sys::IBV_WC_SUCCESS, PROBE) => self.is_probing = false,
                (sys::IBV_WC_SUCCESS, _) => self.delivered += 1,
                (sys::IBV_WC_RETRY_EXC_ERR, _) => return Err(Errno::TIMEDOUT.into()),
                _ => return Err(Errno::CONNRESET.into()),
            }
        }
    }
}

impl AsFd for Queues {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: each object goes before those that it uses, and every event that was read is
        // acknowledged.
        unsafe {
            if !self.pair.is_null() {
                call!(ucx_manager.rdma_destroy_qp(self.id.raw()));
            }
            if !self.region.is_null() {
                call!(ucx_verbs.ibv_dereg_mr(self.region));
            }
            if !self.pages.is_null() {
                let _ = mm::munmap(self.pages.cast(), LEN);
            }
            if !self.completions.is_null() {
                call!(ucx_verbs.ibv_destroy_cq(self.completions));
            }
            call!(ucx_verbs.ibv_destroy_comp_channel(self.channel.as_ptr()));
        }
    }
}
