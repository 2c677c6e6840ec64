//! The operations of a session, through the interface's table as in C.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use anyhow::{Context, Result, ensure};
use ucx_abi::*;

use super::{ACK_ID, DATA_ID, Session};
use crate::options::{Layout, Operation, Plan, name};
use crate::pattern;
use crate::ucp::{cells, check};

/// What a put writes.
#[derive(Clone, Copy)]
pub enum Part {
    Message,
    /// One byte, just after the message.
    Mark,
}

/// Calls an entry of the table, none of which is null.
macro_rules! call {
    ($session:ident . $entry:ident ($($argument:expr),*)) => {
        (*$session.iface.raw()).ops.$entry.unwrap_unchecked()($($argument),*)
    };
}

pub(super) fn check_limits(plan: &Plan, attr: &uct_iface_attr_t) -> Result<()> {
    let (cap, layout, test) = (&attr.cap, plan.uct_layout(), plan.test());
    let of_access = |it: uct_access_limits| [it.max_short, 0, it.max_bcopy, it.max_zcopy];
    let [short, short_iov, bcopy, zcopy] = match test.operation {
        Operation::Active => [
            cap.am.max_short,
            cap.am.max_short,
            cap.am.max_bcopy,
            cap.am.max_zcopy,
        ],
        Operation::Put => of_access(cap.put),
        Operation::Get => of_access(cap.get),
        _ if cap.atomic64.fop_flags == 0 => [0; 4],
        _ => [8, 0, 0, 0],
    };
    let most = match layout {
        Layout::Shortiov => short_iov,
        Layout::Bcopy => bcopy,
        Layout::Zcopy => zcopy,
        _ => short,
    };
    let (name, layout) = (test.name, name(layout));
    ensure!(most > 0, "this transport has no {name} with -D {layout}");
    ensure!(
        plan.message_size() <= most && plan.pieces.0.len() <= cap.put.max_iov,
        "{name} with -D {layout} has at most {most} bytes, in {} pieces",
        cap.put.max_iov
    );
    Ok(())
}

/// The pieces of a message in `memory`, and then the mark.
pub(super) fn entries(plan: &Plan, memory: &uct_allocated_memory_t) -> Vec<uct_iov_t> {
    let entry = |offset, length| uct_iov_t {
        buffer: memory.address.wrapping_byte_add(offset),
        length,
        memh: memory.memh,
        stride: 0,
        count: 1,
    };
    let mut entries = vec![entry(0, plan.message_size())];
    if matches!(plan.uct_layout(), Layout::Shortiov | Layout::Zcopy) {
        let mut next = 0;
        let piece = |&len: &usize| {
            next += len.max(plan.stride);
            entry(next - len.max(plan.stride), len)
        };
        entries = plan.pieces.0.iter().map(piece).collect();
    }
    entries.push(entry(plan.footprint(), 1));
    entries
}

unsafe extern "C" fn pack(destination: *mut c_void, entry: *mut c_void) -> usize {
    // SAFETY: the entry is a session's, and its length is within the interface's limit.
    unsafe {
        let entry = &*entry.cast::<uct_iov_t>();
        destination.copy_from_nonoverlapping(entry.buffer, entry.length);
        entry.length
    }
}

unsafe extern "C" fn unpack(buffer: *mut c_void, data: *const c_void, len: usize) {
    // SAFETY: the get has asked for the buffer's length.
    unsafe { buffer.copy_from_nonoverlapping(data, len) }
}

/// Each operation returns false if there is no room for it yet.
impl Session<'_> {
    /// Whether there was anything to do.
    #[inline]
    pub fn progress(&self) -> bool {
        // SAFETY: the interface is open.
        unsafe { call!(self.iface_progress(self.iface.raw())) > 0 }
    }

    #[inline]
    fn peer(&self) -> Result<(uct_ep_h, u64, uct_rkey_t)> {
        let (ep, key, address) = self.peer.as_ref().context("there is no endpoint")?;
        Ok((ep.raw(), *address, key.1.rkey))
    }

    #[inline]
    fn part(&self, part: Part) -> &[uct_iov_t] {
        let (message, mark) = self.iov.split_at(self.iov.len() - 1);
        match part {
            Part::Message => message,
            Part::Mark => mark,
        }
    }

    /// The pieces of a part, each with its place in it.
    fn pieces(&self, part: Part) -> impl Iterator<Item = (usize, &[Cell<u8>])> {
        self.part(part).iter().scan(0, |next, entry| {
            // SAFETY: the entries lie in our own memory.
            let piece = unsafe { cells(entry.buffer, entry.length) };
            Some((std::mem::replace(next, *next + piece.len()), piece))
        })
    }

    pub fn fill(&self, number: u64) {
        (self.pieces(Part::Message)).for_each(|(at, piece)| pattern::fill(piece, number, at));
    }

    pub fn holds(&self, number: u64) -> bool {
        (self.pieces(Part::Message)).all(|(at, piece)| pattern::matches(piece, number, at))
    }

    #[inline]
    pub fn set_last_byte(&self, part: Part, value: u8) {
        let last = self
            .pieces(part)
            .filter_map(|(_, piece)| piece.last())
            .last();
        last.inspect(|byte| byte.set(value));
    }

    /// The message that the peer puts or gets.
    pub fn target(&self) -> &[Cell<u8>] {
        // SAFETY: the memory is ours, and the peer leaves it alone while it is looked at.
        unsafe { cells(self.target.0.address, self.size) }
    }

    /// The last byte that the peer has put of a part.
    #[inline]
    pub fn poll(&self, part: Part) -> u8 {
        let offset = self
            .size
            .saturating_sub(usize::from(matches!(part, Part::Message)));
        // SAFETY: the memory has a byte after the message.
        unsafe { AtomicU8::from_ptr(self.target.0.address.cast::<u8>().add(offset)) }.load(Acquire)
    }

    /// Whether a word of the test's width is `value`: ours, or the last that was fetched.
    #[inline]
    pub fn word_is(&self, value: u64, is_fetched: bool) -> bool {
        let word = self.target.0.address;
        // SAFETY: the memory is a whole page.
        unsafe {
            match (self.size, is_fetched) {
                (4, true) => self.counters.fetched.0.get() == value as u32,
                (_, true) => self.counters.fetched.1.get() == value,
                (4, false) => AtomicU32::from_ptr(word.cast()).load(Acquire) == value as u32,
                (_, false) => AtomicU64::from_ptr(word.cast()).load(Acquire) == value,
            }
        }
    }

    /// How many operations are in progress, unless one has failed.
    #[inline]
    pub fn outstanding(&self) -> Result<usize> {
        let completion = self.completion.get();
        check(completion.status).context("an operation has failed")?;
        Ok(completion.count as usize - 1)
    }

    #[inline]
    fn settle<S: Into<isize>>(&self, status: S) -> Result<bool> {
        match status.into() as ucs_status_t {
            UCS_ERR_NO_RESOURCE => return Ok(false),
            // SAFETY: the library is not using it just now.
            UCS_INPROGRESS => unsafe { (*self.completion.as_ptr()).count += 1 },
            status => check(status).context("cannot send")?,
        }
        Ok(true)
    }

    #[inline]
    pub fn send(&self) -> Result<bool> {
        let ((ep, ..), iov) = (self.peer()?, self.part(Part::Message));
        let (first, comp) = (iov[0].buffer, self.completion.as_ptr());
        // SAFETY: the buffers outlive the endpoint, and a short message has its eight bytes.
        self.settle::<isize>(unsafe {
            match self.plan.uct_layout() {
                Layout::Shortiov => {
                    call!(self.ep_am_short_iov(ep, DATA_ID, iov.as_ptr(), iov.len())).into()
                }
                Layout::Bcopy => {
                    call!(self.ep_am_bcopy(ep, DATA_ID, Some(pack), iov.as_ptr() as _, 0)).min(0)
                }
                Layout::Zcopy => {
                    let header = self.plan.header_size;
                    let mut rest = [uct_iov_t::default(); 16];
                    rest[..iov.len()].copy_from_slice(iov);
                    (rest[0].buffer, rest[0].length) = (first.add(header), iov[0].length - header);
                    call!(self.ep_am_zcopy(
                        ep,
                        DATA_ID,
                        first,
                        header as _,
                        rest.as_ptr(),
                        iov.len(),
                        0,
                        comp
                    ))
                    .into()
                }
                _ => {
                    let (header, len) = (first.cast::<u64>().read(), self.size as u32 - 8);
                    call!(self.ep_am_short(ep, DATA_ID, header, first.add(8), len)).into()
                }
            }
        })
    }

    /// Tells the peer how many of its messages have arrived.
    pub fn confirm(&self, count: u64) -> Result<bool> {
        let (ep, ..) = self.peer()?;
        // SAFETY: there is no payload.
        self.settle(unsafe { call!(self.ep_am_short(ep, ACK_ID, count.to_le(), null_mut(), 0)) })
    }

    #[inline]
    pub fn put(&self, part: Part) -> Result<bool> {
        let ((ep, start, key), iov) = (self.peer()?, self.part(part));
        let to = start
            + if matches!(part, Part::Mark) {
                self.size as u64
            } else {
                0
            };
        let comp = self.completion.as_ptr();
        // SAFETY: the buffers outlive the endpoint.
        self.settle::<isize>(unsafe {
            match self.plan.uct_layout() {
                Layout::Bcopy => {
                    call!(self.ep_put_bcopy(ep, Some(pack), iov.as_ptr() as _, to, key)).min(0)
                }
                Layout::Zcopy => {
                    call!(self.ep_put_zcopy(ep, iov.as_ptr(), iov.len(), to, key, comp)).into()
                }
                _ => {
                    call!(self.ep_put_short(ep, iov[0].buffer, iov[0].length as _, to, key)).into()
                }
            }
        })
    }

    #[inline]
    pub fn get(&self, layout: Layout) -> Result<bool> {
        let ((ep, from, key), iov) = (self.peer()?, self.part(Part::Message));
        let (buffer, comp) = (self.outgoing.0.address, self.completion.as_ptr());
        // SAFETY: the buffers outlive the endpoint.
        self.settle(unsafe {
            match layout {
                Layout::Bcopy => {
                    call!(self.ep_get_bcopy(ep, Some(unpack), buffer, self.size, from, key, comp))
                }
                Layout::Zcopy => {
                    call!(self.ep_get_zcopy(ep, iov.as_ptr(), iov.len(), from, key, comp))
                }
                _ => call!(self.ep_get_short(ep, buffer, self.size as _, from, key)),
            }
        })
    }

    /// A get of any length. A transport without the zero-copy form has the short one.
    pub fn read_back(&self) -> Result<bool> {
        match self.attr.cap.flags & UCT_IFACE_FLAG_GET_ZCOPY {
            0 => self.get(Layout::Short),
            _ => self.get(Layout::Zcopy),
        }
    }

    /// A compare-and-swap expects one less than `value`.
    #[inline]
    pub fn atomic(&self, operation: Operation, value: u64) -> Result<bool> {
        let ((ep, at, key), comp) = (self.peer()?, self.completion.as_ptr());
        let (narrow, wide) = (
            self.counters.fetched.0.as_ptr(),
            self.counters.fetched.1.as_ptr(),
        );
        let (before, low) = (value.wrapping_sub(1), value as u32);
        let op = match operation {
            Operation::Swap => UCT_ATOMIC_OP_SWAP,
            _ => UCT_ATOMIC_OP_ADD,
        };
        // SAFETY: the results outlive the endpoint.
        self.settle(unsafe {
            match (operation, self.size) {
                (Operation::Add, 4) => call!(self.ep_atomic32_post(ep, op, low, at, key)),
                (Operation::Add, _) => call!(self.ep_atomic64_post(ep, op, value, at, key)),
                (Operation::CompareSwap, 4) => {
                    call!(self.ep_atomic_cswap32(ep, before as u32, low, at, key, narrow, comp))
                }
                (Operation::CompareSwap, _) => {
                    call!(self.ep_atomic_cswap64(ep, before, value, at, key, wide, comp))
                }
                (_, 4) => call!(self.ep_atomic32_fetch(ep, op, low, narrow, at, key, comp)),
                _ => call!(self.ep_atomic64_fetch(ep, op, value, wide, at, key, comp)),
            }
        })
    }

    pub fn flush(&self) -> Result<bool> {
        let (ep, ..) = self.peer()?;
        // SAFETY: the completion outlives the endpoint.
        self.settle(unsafe {
            call!(self.ep_flush(ep, UCT_FLUSH_FLAG_REMOTE, self.completion.as_ptr()))
        })
    }
}
