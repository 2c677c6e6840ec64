//! Socket calls that take spans, and options that `rustix` lacks.

#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use ucx_ucs::span::{Span, SpanMut};

/// A non-blocking TCP socket for the family of `ip`.
pub(crate) fn new_tcp(ip: IpAddr) -> io::Result<OwnedFd> {
    let family = match ip {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}

/// The same, bound to `at`.
pub(crate) fn bound_tcp(at: SocketAddr) -> io::Result<OwnedFd> {
    let socket = new_tcp(at.ip())?;
    // It lets a server restart at once. Linux still refuses a port on which another listens.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &at)?;
    Ok(socket)
}

pub(crate) fn start_connect(socket: impl AsFd, to: SocketAddr) -> io::Result<()> {
    match net::connect(socket, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// False while the connect is in progress, and an error if it has failed.
pub(crate) fn is_connected(socket: impl AsFd) -> io::Result<bool> {
    sockopt::socket_error(&socket)??;
    Ok(remote_address(socket).is_ok())
}

/// Sends a short message on an idle socket. False while the socket is still connecting.
pub(crate) fn send_whole(socket: impl AsFd, bytes: &[u8]) -> io::Result<bool> {
    match send(socket, bytes.into(), Span::EMPTY)? {
        0 => Ok(false),
        len if len == bytes.len() => Ok(true),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

/// The outcome of a transfer: `None` if it would have blocked or was interrupted.
fn transferred(result: isize) -> io::Result<Option<usize>> {
    if let Ok(len) = usize::try_from(result) {
        return Ok(Some(len));
    }
    let error = io::Error::last_os_error();
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => Ok(None),
        _ => Err(error),
    }
}

fn message_of(vectors: &mut [libc::iovec; 2]) -> libc::msghdr {
    // SAFETY: all zeros is a message with no address, no data and no control data.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = vectors.as_mut_ptr();
    message.msg_iovlen = 2;
    message
}

/// Sends as much of `first` and then `second` as the kernel takes. Never raises `SIGPIPE`.
pub(crate) fn send(socket: impl AsFd, first: Span<'_>, second: Span<'_>) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    let result = if second.is_empty() {
        // SAFETY: the span is readable. The plain call spares the kernel a copy of the vectors.
        unsafe { libc::send(fd, first.as_ptr().cast(), first.len(), libc::MSG_NOSIGNAL) }
    } else {
        let mut vectors = [first, second].map(|span| libc::iovec {
            iov_base: span.as_ptr().cast_mut().cast(),
            iov_len: span.len(),
        });
        // SAFETY: the vectors describe readable spans, and outlive the call.
        unsafe { libc::sendmsg(fd, &message_of(&mut vectors), libc::MSG_NOSIGNAL) }
    };
    Ok(transferred(result)?.unwrap_or(0))
}

/// Receives into `first` and then `second`. Returns 0 if nothing is there; the end is an error.
pub(crate) fn receive(
    socket: impl AsFd,
    first: SpanMut<'_>,
    second: SpanMut<'_>,
) -> io::Result<usize> {
    let fd = socket.as_fd().as_raw_fd();
    let result = if second.is_empty() {
        // SAFETY: the span is writable.
        unsafe { libc::recv(fd, first.as_ptr().cast(), first.len(), 0) }
    } else {
        let mut vectors = [first, second].map(|span| libc::iovec {
            iov_base: span.as_ptr().cast(),
            iov_len: span.len(),
        });
        // SAFETY: the vectors describe writable spans, and outlive the call.
        unsafe { libc::recvmsg(fd, &mut message_of(&mut vectors), 0) }
    };
    match transferred(result)? {
        Some(0) => Err(io::Error::from_raw_os_error(libc::ECONNRESET)),
        len => Ok(len.unwrap_or(0)),
    }
}

/// Whether a socket is `ready`, or has failed, within `time`.
pub(crate) fn becomes(socket: impl AsFd, ready: PollFlags, time: Timespec) -> bool {
    rustix::event::poll(&mut [PollFd::new(&socket, ready)], Some(&time)) == Ok(1)
}

/// Whether a connection has ended with `error` because its peer's host no longer answers.
pub(crate) fn is_outage(error: &io::Error) -> bool {
    use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
    matches!(
        error.kind(),
        TimedOut | HostUnreachable | NetworkUnreachable
    )
}

/// The address at this end of a TCP socket.
pub(crate) fn local_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(net::getsockname(socket)?.try_into()?)
}

/// The address at the other end of a TCP socket.
pub(crate) fn remote_address(socket: impl AsFd) -> io::Result<SocketAddr> {
    Ok(net::getpeername(socket)?
        .ok_or(io::ErrorKind::NotConnected)?
        .try_into()?)
}

/// The process and user at the other end of a Unix socket, as our namespaces see them.
pub(crate) fn peer_credentials(socket: impl AsFd) -> io::Result<libc::ucred> {
    let mut credentials = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut len = size_of::<libc::ucred>() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `credentials`.
    match unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut credentials).cast(),
            &mut len,
        )
    } {
        0 => Ok(credentials),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes a socket send and receive through one device. Before Linux 5.7 that takes `CAP_NET_RAW`.
pub(crate) fn bind_to_device(socket: impl AsFd, device: &str) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), device.len() as libc::socklen_t);
    let name = device.as_ptr().cast();
    // SAFETY: the kernel reads the `len` bytes of the name.
    match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Makes `bind` leave the port to `connect`, which can reuse one port towards many peers.
pub(crate) fn defer_port_choice(socket: impl AsFd) {
    let on: libc::c_int = 1;
    let (fd, len) = (
        socket.as_fd().as_raw_fd(),
        size_of_val(&on) as libc::socklen_t,
    );
    // SAFETY: the kernel reads one integer. Without the option, ports only run out sooner.
    unsafe {
        libc::setsockopt(
            fd,
            libc::IPPROTO_IP,
            libc::IP_BIND_ADDRESS_NO_PORT,
            (&raw const on).cast(),
            len,
        )
    };
}

/// How many of the bytes written to a TCP socket the peer's kernel has not acknowledged. It keeps
/// its value after a reset.
pub(crate) fn unacknowledged(socket: impl AsFd) -> u64 {
    let mut len: libc::c_int = 0;
    // SAFETY: this request, which sockets call SIOCOUTQ, writes one integer.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut len) };
    len.try_into().unwrap_or(0)
}

/// Strips the data from every segment that arrives from now on. Data that reaches a closed socket
/// resets the connection, and the kernel then drops what it has not sent.
pub(crate) fn discard_input(socket: impl AsFd) -> bool {
    // A filter returns how many bytes to keep, and TCP always keeps its header.
    let mut keep_header = libc::sock_filter {
        code: (libc::BPF_RET | libc::BPF_K) as u16,
        jt: 0,
        jf: 0,
        k: 1,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut keep_header,
    };
    // SAFETY: the kernel reads `program` and its one instruction, which outlive the call.
    let result = unsafe {
        libc::setsockopt(
            socket.as_fd().as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            (&raw const program).cast(),
            size_of_val(&program) as libc::socklen_t,
        )
    };
    result == 0
}

/// How the kernel is getting on with what was written to a TCP socket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    /// Some of it is not acknowledged.
    pub(crate) is_outstanding: bool,
    /// The retransmissions or probes since the last acknowledgement.
    pub(crate) unanswered: u8,
    /// The time since the last acknowledgement or data.
    pub(crate) idle: Duration,
    /// How many segments have arrived in all, the peer's keepalive probes among them.
    pub(crate) segments_in: u32,
}

/// `None` where the kernel does not tell, as under an emulator.
pub(crate) fn delivery(socket: impl AsFd) -> Option<Delivery> {
    // The start of `struct tcp_info`: eight bytes, and then 32-bit fields.
    let mut info = [0u32; 36];
    let mut len = size_of_val(&info) as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
    let result = unsafe {
        libc::getsockopt(
            fd,
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut len,
        )
    };
    let ([_, _, retransmits, probes], unacked) = (info[0].to_ne_bytes(), info[6]);
    let (last_data_ms, last_ack_ms, segments_in) = (info[13], info[14], info[35]);
    (result == 0 && len as usize == size_of_val(&info)).then(|| Delivery {
        is_outstanding: unacked > 0 || unacknowledged(&socket) > 0,
        unanswered: retransmits.max(probes),
        idle: Duration::from_millis(last_ack_ms.min(last_data_ms).into()),
        segments_in,
    })
}
