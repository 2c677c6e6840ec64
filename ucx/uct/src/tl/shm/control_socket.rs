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
use ucx_ucs::codec::Field;

use crate::address::WorkerId;
use crate::sys::cross_memory::Process;
use crate::sys::socket::peer_credentials;
use crate::tl::hello::Hello;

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

/// False if the listener's backlog is full, and the connect has to be repeated.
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
pub(crate) fn send_hello(
    socket: impl AsFd,
    hello: &Hello,
    segments: &[BorrowedFd<'_>],
) -> io::Result<bool> {
    let mut space = [MaybeUninit::uninit(); ANCILLARY_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(segments));
    match net::sendmsg(
        socket,
        &[IoSlice::new(&hello.to_bytes())],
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

/// Whether `error` says that a message's descriptors found no room.
pub(crate) fn is_short_of_descriptors(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// What a control socket can deliver.
pub(crate) enum ControlMsg {
    Hello(Hello, Vec<OwnedFd>),
    Wake,
}

/// The next message, if one is waiting. A closed socket is an error.
pub(crate) fn receive(socket: impl AsFd) -> io::Result<Option<ControlMsg>> {
    read(socket, RecvFlags::empty())
}

/// The same, but a message stays waiting if there are not enough descriptors for it.
pub(crate) fn receive_whole(socket: impl AsFd) -> io::Result<Option<ControlMsg>> {
    let msg = read(&socket, RecvFlags::PEEK)?;
    if msg.is_some() {
        net::recv(&socket, &mut [0], RecvFlags::empty())?;
    }
    Ok(msg)
}

fn read(socket: impl AsFd, flags: RecvFlags) -> io::Result<Option<ControlMsg>> {
    let mut bytes = [0; Hello::LEN];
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
    match (message.bytes, Hello::unpack(&bytes)) {
        _ if message.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE.into()),
        (0, _) => Err(Errno::CONNRESET.into()),
        (1, _) => Ok(Some(ControlMsg::Wake)),
        (Hello::LEN, Some(hello)) => Ok(Some(ControlMsg::Hello(hello, segments))),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}
