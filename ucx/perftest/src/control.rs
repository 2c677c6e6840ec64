//! The connection over which client and server agree on tests and watch each other.
//!
//! Each side opens with [`HELLO`]. A frame is a kind byte, the number of the thread that it is
//! for, a little-endian 32-bit length and that many bytes.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

const HELLO: &[u8] = b"ucx-rs perftest 3\n";
const DATA: u8 = 0;
const FAILURE: u8 = 1;
const MAX_BUFFERED_BYTES: usize = 16 << 20;
const MAX_FRAMES: usize = 4096;

/// How long the peer may take over a step that involves no work.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The longest sleep. Another thread may take the frame, or the failure, that would have ended it.
const POLL_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

/// Sleeps until one of the descriptors is readable, or for a moment. False if none is.
pub fn poll_briefly<const N: usize>(descriptors: [BorrowedFd<'_>; N]) -> bool {
    let mut watched = descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    matches!(poll(&mut watched, Some(&POLL_TIMEOUT)), Ok(1..))
}

/// All threads of a side share it.
pub struct Control {
    socket: OwnedFd,
    received: Mutex<Received>,
    sending: Mutex<()>,
}

#[derive(Default)]
struct Received {
    bytes: Vec<u8>,
    has_hello: bool,
    frames: VecDeque<(u8, Vec<u8>)>,
    /// Why no more will come.
    end: Option<String>,
}

impl Control {
    pub fn accept(listener: TcpListener) -> Result<(Self, SocketAddr)> {
        let (stream, client) = listener.accept().context("cannot accept a client")?;
        Ok((Self::over_tcp(stream)?, client))
    }

    pub fn connect(host: &str, port: u16, only_ipv6: bool) -> Result<Self> {
        let addresses = (host, port).to_socket_addrs();
        let addresses = addresses.with_context(|| format!("cannot resolve {host:?}"))?;
        let mut failure = anyhow!("{host} has no IPv6 address");
        for address in addresses.filter(|address| address.is_ipv6() || !only_ipv6) {
            match TcpStream::connect_timeout(&address, TIMEOUT) {
                Ok(stream) => return Self::over_tcp(stream),
                Err(error) => {
                    failure =
                        anyhow!("cannot connect to {address}: {error}; is the server running?");
                }
            }
        }
        Err(failure)
    }

    fn over_tcp(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        // A host that vanishes closes nothing; these notice within half a minute.
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, TIMEOUT)?;
        sockopt::set_tcp_keepintvl(&stream, TIMEOUT)?;
        sockopt::set_tcp_user_timeout(&stream, 3 * TIMEOUT.as_millis() as u32)?;
        Self::handshake(stream.into())
    }

    pub fn handshake(socket: OwnedFd) -> Result<Self> {
        let control = Self {
            socket,
            received: Mutex::default(),
            sending: Mutex::default(),
        };
        let start = Instant::now();
        let mut is_alive = control.write(HELLO).is_ok();
        while !control.with_received(|received| received.has_hello) {
            ensure!(
                is_alive && start.elapsed() < TIMEOUT,
                "the peer does not speak this protocol; run the same release of ucx-rs's \
                 ucx_perftest on both sides"
            );
            poll_briefly([control.as_fd()]);
            is_alive = control.check().is_ok();
        }
        Ok(control)
    }

    pub fn send(&self, thread: u8, body: &[u8]) -> Result<()> {
        self.send_frame(DATA, thread, body).or_else(|error| {
            // The peer may have said why it left.
            self.check()?;
            bail!("cannot reach the peer: {error}")
        })
    }

    /// Tells the peer why this side gives up, if it is still there.
    pub fn report_failure(&self, error: &anyhow::Error) {
        let _ = self.send_frame(FAILURE, 0, format!("{error:#}").as_bytes());
    }

    fn send_frame(&self, kind: u8, thread: u8, body: &[u8]) -> Result<(), Errno> {
        self.write(
            &[
                &[kind, thread][..],
                &(body.len() as u32).to_le_bytes(),
                body,
            ]
            .concat(),
        )
    }

    fn write(&self, mut bytes: &[u8]) -> Result<(), Errno> {
        let _turn = self.sending.lock();
        while !bytes.is_empty() {
            bytes = &bytes[send(&self.socket, bytes, SendFlags::NOSIGNAL)?..];
        }
        Ok(())
    }

    /// Waits for the first thread's next frame. With `is_prompt` the peer has no reason to delay it.
    pub fn receive(&self, is_prompt: bool) -> Result<Vec<u8>> {
        let start = Instant::now();
        loop {
            if let Some(body) = self.try_receive(0)? {
                return Ok(body);
            }
            ensure!(
                !is_prompt || start.elapsed() < TIMEOUT,
                "the peer does not answer"
            );
            poll_briefly([self.as_fd()]);
        }
    }

    /// Sends a frame to the peer's `thread`, and does `meanwhile` until its frame has come.
    pub fn exchange(
        &self,
        thread: u8,
        ours: &[u8],
        mut meanwhile: impl FnMut() -> Result<()>,
    ) -> Result<Vec<u8>> {
        self.send(thread, ours)?;
        loop {
            if let Some(theirs) = self.try_receive(thread)? {
                return Ok(theirs);
            }
            meanwhile()?;
        }
    }

    /// The next frame for `thread`. What the peer sent before it left still counts.
    fn try_receive(&self, thread: u8) -> Result<Option<Vec<u8>>> {
        self.with_received(|received| {
            match received.frames.iter().position(|frame| frame.0 == thread) {
                Some(at) => Ok(received.frames.remove(at).map(|(_, body)| body)),
                None => received.check().map(|()| None),
            }
        })
    }

    /// Fails if the peer has failed or gone. It never waits.
    pub fn check(&self) -> Result<()> {
        self.with_received(|received| received.check())
    }

    /// Takes in what has arrived, and then calls `work`.
    fn with_received<T>(&self, work: impl FnOnce(&mut Received) -> T) -> T {
        let mut received = self.received.lock().unwrap();
        let mut chunk = [0; 1024];
        while received.end.is_none() {
            received.end = match recv(&self.socket, &mut chunk, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => received.parse(&chunk[..len]).err(),
                Err(Errno::AGAIN | Errno::INTR) => break,
                _ => Some("the peer went away before the test ended".to_owned()),
            };
        }
        work(&mut received)
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Received {
    fn check(&self) -> Result<()> {
        self.end
            .clone()
            .map_or(Ok(()), |reason| Err(anyhow!(reason)))
    }

    fn parse(&mut self, bytes: &[u8]) -> Result<(), String> {
        self.bytes.extend(bytes);
        if !self.has_hello {
            match self.bytes.strip_prefix(HELLO) {
                Some(rest) => (self.bytes, self.has_hello) = (rest.to_vec(), true),
                None if HELLO.starts_with(&self.bytes) => return Ok(()),
                None => return Err("the peer is not ucx_perftest".to_owned()),
            }
        }
        while let Some(([kind, thread], body, rest)) = split_frame(&self.bytes) {
            if kind != DATA {
                let reason = String::from_utf8_lossy(body).replace(char::is_control, " ");
                return Err(format!("the peer failed: {reason}"));
            }
            self.frames.push_back((thread, body.to_vec()));
            self.bytes = rest.to_vec();
        }
        let unread: usize = self.frames.iter().map(|(_, body)| body.len()).sum();
        if unread + self.bytes.len() > MAX_BUFFERED_BYTES || self.frames.len() > MAX_FRAMES {
            return Err("the peer sent too much".to_owned());
        }
        Ok(())
    }
}

/// The kind and thread of the first frame, its body, and what follows it.
fn split_frame(bytes: &[u8]) -> Option<([u8; 2], &[u8], &[u8])> {
    let (&start, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((start, body, rest))
}
