//! The Unix socket beside each link. It carries the segments' descriptors and wake-ups, tells
//! each side who the other is, and closes when the other dies.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::address::WorkerId;
use crate::sys::cross_memory::Process;
use crate::sys::socket::peer_credentials;
use crate::tl::hello::Greeting;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
const ANCILLARY_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

/// An abstract name, which vanishes with its process.
fn name_of(worker: WorkerId) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(
        format!("ucx-rs/{worker}").as_bytes(),
    )?)
}

pub(crate) fn create() -> io::Result<OwnedFd> {
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        FLAGS,
        None,
    )?)
}

pub(crate) fn listen(worker: WorkerId) -> io::Result<OwnedFd> {
    let socket = create()?;
    net::bind(&socket, &name_of(worker)?)?;
    net::listen(&socket, i32::MAX)?;
    Ok(socket)
}

/// Names a caller's socket after both workers. False if the other has done so first, to call us.
pub(crate) fn claim_call(socket: impl AsFd, one: WorkerId, other: WorkerId) -> bool {
    let name = format!("ucx-rs/{:x}-{:x}", one.0.min(other.0), one.0.max(other.0));
    let bound = SocketAddrUnix::new_abstract_name(name.as_bytes())
        .and_then(|name| net::bind(socket, &name));
    bound != Err(Errno::ADDRINUSE)
}

/// False if the callee has too many calls waiting, and this one has to be repeated.
pub(crate) fn connect(socket: impl AsFd, worker: WorkerId) -> io::Result<bool> {
    match net::connect(socket, &name_of(worker)?) {
        Ok(()) => Ok(true),
        Err(Errno::AGAIN) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// The process at the other end, if we can see it. Another user's is refused.
pub(crate) fn check_peer(socket: impl AsFd) -> io::Result<Option<Process>> {
    let credentials = peer_credentials(socket)?;
    if credentials.uid != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the peer belongs to another user",
        ));
    }
    Ok(Process::new(credentials.pid))
}

/// False if the user has too many descriptors in flight, and it has to be repeated.
pub(crate) fn greet(
    socket: impl AsFd,
    greeting: &Greeting,
    segments: &[BorrowedFd<'_>],
) -> io::Result<bool> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(segments));
    match net::sendmsg(
        socket,
        &[IoSlice::new(&greeting.pack())],
        &mut ancillary,
        SendFlags::NOSIGNAL,
    ) {
        Ok(_) => Ok(true),
        Err(Errno::AGAIN | Errno::INTR | Errno::TOOMANYREFS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Makes the peer's poller readable.
pub(crate) fn wake(socket: impl AsFd) {
    // A full socket will wake the peer just as well, and a closed one has nobody to wake.
    let _ = net::send(socket, &[0], SendFlags::NOSIGNAL);
}

/// Whether `error` says that a notice's descriptors found no room.
pub(crate) fn is_short_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// What a control socket can deliver.
pub(crate) enum Notice {
    Greeting(Greeting, Vec<OwnedFd>),
    Wake,
}

/// The next notice, if one is waiting. A closed socket is an error.
pub(crate) fn receive(socket: impl AsFd) -> io::Result<Option<Notice>> {
    read(socket, RecvFlags::empty())
}

/// The same, but a notice stays waiting if there are not enough descriptors for it.
pub(crate) fn receive_whole(socket: impl AsFd) -> io::Result<Option<Notice>> {
    let notice = read(&socket, RecvFlags::PEEK)?;
    if notice.is_some() {
        net::recv(&socket, &mut [0], RecvFlags::empty())?;
    }
    Ok(notice)
}

fn read(socket: impl AsFd, flags: RecvFlags) -> io::Result<Option<Notice>> {
    let mut bytes = [0; Greeting::LEN];
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let message = match net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut ancillary,
        flags | RecvFlags::CMSG_CLOEXEC,
    ) {
        Ok(message) => message,
        Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let mut segments = Vec::new();
    for part in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = part {
            segments.extend(fds);
        }
    }
    match (message.bytes, Greeting::unpack(&bytes)) {
        _ if message.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE.into()),
        (0, _) => Err(Errno::CONNRESET.into()),
        (1, _) => Ok(Some(Notice::Wake)),
        (Greeting::LEN, Some(greeting)) => Ok(Some(Notice::Greeting(greeting, segments))),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_workers_one_at_a_time_may_call_the_other() {
        let [one, other, third] =
            [0, 1, 2].map(|n| WorkerId(u64::from(std::process::id()) << 8 | n));
        let first = create().unwrap();
        assert!(claim_call(&first, one, other));
        assert!(!claim_call(create().unwrap(), other, one));
        assert!(claim_call(create().unwrap(), third, one));
        drop(first);
        assert!(claim_call(create().unwrap(), other, one));
    }
}
