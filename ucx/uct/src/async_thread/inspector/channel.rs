//! The process's end of [the channel](ucx_inspect::channel) by which `ucx_top` asks.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pipe::{PipeFlags, pipe_with};
use ucx_inspect::channel::{FILE_NAME, HEADER_LEN, MAX_REQUEST_LEN, Reply, Request};
use ucx_ucs::fork::{Withheld, WithheldFd};

pub(super) struct Channel {
    requests: WithheldFd,
    /// With no writer, the pipe would always be ready.
    _writer: WithheldFd,
    replies: (Withheld, File),
}

impl Channel {
    pub(super) fn open() -> io::Result<Self> {
        let (requests, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let name = format!("{FILE_NAME}{}", requests.as_raw_fd());
        let replies = memfd_create(name, MemfdFlags::CLOEXEC)?;
        Ok(Self {
            requests: requests.into(),
            _writer: writer.into(),
            replies: (Withheld::new(replies.as_raw_fd()), replies.into()),
        })
    }

    /// The latest request. Readers take turns, so those of any earlier ones have given up.
    pub(super) fn take_request(&self) -> Option<(u64, Request)> {
        let mut bytes = vec![0; 16 * MAX_REQUEST_LEN];
        let len = rustix::io::read(&self.requests, &mut bytes).ok()?;
        let mut lines = bytes[..len].rsplit(|&byte| byte == b'\n');
        serde_json::from_slice(lines.nth(1)?).ok()
    }

    /// It uses no mapping, so whatever a reader does to the file is harmless.
    pub(super) fn reply(&self, id: u64, reply: &Reply) -> io::Result<()> {
        let (file, json) = (&self.replies.1, serde_json::to_vec(reply)?);
        file.set_len(0)?;
        file.write_all_at(&json, HEADER_LEN as u64)?;
        file.write_all_at(&(json.len() as u64).to_le_bytes(), 8)?;
        file.write_all_at(&id.to_le_bytes(), 0)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}
