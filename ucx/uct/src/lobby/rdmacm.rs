//! The listeners and lines of the `rdmacm` module, behind safe calls.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use ucx_module::Cm;
use ucx_module::cm::Opened;
use ucx_module::transport::Handle;
use ucx_ucs::config::Config;

use super::note::Malformed;
use crate::module::RDMACM;
use crate::sys::fork::Withheld;
use crate::sys::interfaces;

static CONNECTIONS: AtomicU64 = AtomicU64::new(0);

/// Whether the lines, with four descriptors each, hold a quarter of those that the process may have.
/// TCP needs only one.
pub(super) fn is_crowded() -> bool {
    let limit = getrlimit(Resource::Nofile).current;
    limit.is_some_and(|limit| CONNECTIONS.load(Relaxed) >= limit / 16)
}

/// False if the call would have had to wait.
fn is_done(errno: c_int) -> io::Result<bool> {
    match errno {
        0 => Ok(true),
        libc::EAGAIN => Ok(false),
        libc::EPROTO => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            Malformed::Foreign,
        )),
        _ => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// A listener or a line.
struct Object {
    table: &'static Cm,
    opened: Opened,
    close: unsafe extern "C" fn(Handle),
    lifeline: Option<Withheld>,
}

// SAFETY: any one thread may use a listener or a line.
unsafe impl Send for Object {}
// SAFETY: through a shared reference, nothing reaches the module.
unsafe impl Sync for Object {}

impl Object {
    /// Also returns the descriptor to watch.
    fn open(
        table: &'static Cm,
        close: unsafe extern "C" fn(Handle),
        open: impl FnOnce(&mut Opened) -> c_int,
    ) -> io::Result<(Self, OwnedFd)> {
        let mut opened = Opened {
            handle: std::ptr::null_mut(),
            descriptor: -1,
            id_descriptor: -1,
            local: Default::default(),
            remote: Default::default(),
        };
        if !is_done(open(&mut opened))? {
            return Err(Errno::AGAIN.into());
        }
        let object = Self {
            table,
            opened,
            close,
            lifeline: Some(Withheld::new(opened.id_descriptor)),
        };
        // SAFETY: the descriptor is open for as long as the object.
        let descriptor = unsafe { BorrowedFd::borrow_raw(opened.descriptor) };
        Ok((object, descriptor.try_clone_to_owned()?))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        self.lifeline = None;
        // SAFETY: it is open, is of the kind that this closes, and is used no more.
        unsafe { (self.close)(self.opened.handle) };
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.opened.fmt(f)
    }
}

#[derive(Debug)]
pub(super) struct Listener(Object);

impl Listener {
    pub(super) fn open(table: &'static Cm, at: SocketAddr) -> io::Result<(Self, OwnedFd)> {
        let listen = |opened: &mut _| (table.listen)(&at.into(), opened);
        let (object, descriptor) = Object::open(table, table.close_listener, listen)?;
        Ok((Self(object), descriptor))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.0.opened.local.into()
    }

    /// Fails with `WouldBlock` if nobody is calling. Without `has_room`, callers are refused.
    pub(super) fn accept(&mut self, has_room: bool) -> io::Result<(Connection, OwnedFd)> {
        let (table, handle) = (self.0.table, self.0.opened.handle);
        // SAFETY: the listener is open.
        Connection::open(table, |opened| unsafe {
            (table.accept)(handle, has_room, opened)
        })
    }
}

#[derive(Debug)]
pub(super) struct Connection(Box<Object>);

impl Connection {
    fn open(
        table: &'static Cm,
        open: impl FnOnce(&mut Opened) -> c_int,
    ) -> io::Result<(Self, OwnedFd)> {
        let (object, descriptor) = Object::open(table, table.close_conn, open)?;
        CONNECTIONS.fetch_add(1, Relaxed);
        Ok((Self(Box::new(object)), descriptor))
    }

    pub(super) fn call(
        table: &'static Cm,
        from: SocketAddr,
        to: SocketAddr,
    ) -> io::Result<(Self, OwnedFd)> {
        Self::open(table, |opened| {
            (table.connect)(&from.into(), &to.into(), opened)
        })
    }

    pub(super) fn local(&self) -> SocketAddr {
        self.0.opened.local.into()
    }

    pub(super) fn remote(&self) -> SocketAddr {
        self.0.opened.remote.into()
    }

    /// False while it is still connecting.
    pub(super) fn send(&mut self, note: &[u8]) -> io::Result<bool> {
        // SAFETY: the line is open, and the bytes last for the call.
        is_done(unsafe { (self.0.table.send)(self.0.opened.handle, note.as_ptr(), note.len()) })
    }

    /// How many bytes it has taken, which is 0 if none has come.
    pub(super) fn receive(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (handle, mut len) = (self.0.opened.handle, into.len());
        // SAFETY: the line is open, and there is room for that many bytes.
        let errno = unsafe { (self.0.table.receive)(handle, into.as_mut_ptr(), &mut len) };
        Ok(if is_done(errno)? { len } else { 0 })
    }

    pub(super) fn probe(&mut self) {
        // SAFETY: the line is open.
        unsafe { (self.0.table.probe)(self.0.opened.handle) };
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        CONNECTIONS.fetch_sub(1, Relaxed);
    }
}

/// The host's addresses at which rdmacm can listen, each with its interface.
pub fn rdmacm_addresses(config: &Config) -> Vec<(String, IpAddr)> {
    let Some(table) = RDMACM.load(config).ok().and_then(|module| module.cm) else {
        return Vec::new();
    };
    let works = |ip: IpAddr| !ip.is_loopback() && Listener::open(table, (ip, 0).into()).is_ok();
    let interfaces = interfaces::list().unwrap_or_default().into_iter();
    let fit = interfaces.filter(|interface| works(interface.ip));
    fit.map(|interface| (interface.name, interface.ip))
        .collect()
}
