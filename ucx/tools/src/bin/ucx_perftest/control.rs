//! The TCP connection over which client and server agree on a test and watch each other.
//!
//! Each side opens with [`GREETING`]. A frame is a kind byte, a little-endian 32-bit length and
//! that many bytes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::net::sockopt;

const GREETING: &[u8] = b"ucx-rs perftest 1\n";
const DATA: u8 = 0;
const FAILURE: u8 = 1;
const MAX_BUFFERED_BYTES: usize = 1 << 20;

/// How long the peer may take over a step that involves no work.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Control {
    stream: TcpStream,
    inbox: Vec<u8>,
    closed: bool,
}

impl Control {
    pub fn accept(listener: TcpListener) -> Result<(Self, SocketAddr)> {
        let (stream, client) = listener.accept().context("cannot accept a client")?;
        Ok((Self::greet(stream)?, client))
    }

    pub fn connect(host: &str, port: u16, only_ipv6: bool) -> Result<Self> {
        let addresses = (host, port).to_socket_addrs();
        let addresses = addresses.with_context(|| format!("cannot resolve {host:?}"))?;
        let mut failure = anyhow!("{host} has no IPv6 address");
        for address in addresses.filter(|address| address.is_ipv6() || !only_ipv6) {
            match TcpStream::connect_timeout(&address, PATIENCE) {
                Ok(stream) => return Self::greet(stream),
                Err(error) => {
                    failure =
                        anyhow!("cannot connect to {address}: {error}; is the server running?");
                }
            }
        }
        Err(failure)
    }

    fn greet(mut stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        // A host that vanishes closes nothing; these notice within half a minute.
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, PATIENCE)?;
        sockopt::set_tcp_keepintvl(&stream, PATIENCE)?;
        sockopt::set_tcp_user_timeout(&stream, 3 * PATIENCE.as_millis() as u32)?;
        stream.set_read_timeout(Some(PATIENCE))?;

        let mut greeting = [0; GREETING.len()];
        let exchanged = stream
            .write_all(GREETING)
            .and_then(|()| stream.read_exact(&mut greeting));
        ensure!(
            exchanged.is_ok() && greeting == GREETING,
            "the peer does not speak this protocol; run ucx-rs's ucx_perftest on both sides"
        );
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            inbox: Vec::new(),
            closed: false,
        })
    }

    pub fn send(&mut self, body: &[u8]) -> Result<()> {
        self.send_frame(DATA, body).or_else(|error| {
            // The peer may have said why it left.
            self.check()?;
            bail!("cannot reach the peer: {error}")
        })
    }

    /// Tells the peer why this side gives up, if it is still there.
    pub fn report_failure(&mut self, error: &anyhow::Error) {
        let _ = self.send_frame(FAILURE, format!("{error:#}").as_bytes());
    }

    fn send_frame(&mut self, kind: u8, body: &[u8]) -> io::Result<()> {
        let frame = [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat();
        self.stream.set_nonblocking(false)?;
        let sent = self.stream.write_all(&frame);
        self.stream.set_nonblocking(true).and(sent)
    }

    /// Waits for a frame that the peer sends without delay.
    pub fn receive_promptly(&mut self) -> Result<Vec<u8>> {
        let start = Instant::now();
        self.receive(|| {
            ensure!(start.elapsed() < PATIENCE, "the peer does not answer");
            std::thread::sleep(Duration::from_millis(1));
            Ok(())
        })
    }

    /// Waits for a frame, calling `meanwhile` over and over.
    pub fn receive(&mut self, mut meanwhile: impl FnMut() -> Result<()>) -> Result<Vec<u8>> {
        loop {
            let health = self.check();
            // What the peer sent before it left still counts.
            if let Some((DATA, body, rest)) = split_frame(&self.inbox) {
                let body = body.to_vec();
                self.inbox = rest.to_vec();
                return Ok(body);
            }
            health?;
            meanwhile()?;
        }
    }

    /// Fails if the peer has failed or gone. It never waits.
    pub fn check(&mut self) -> Result<()> {
        if !self.closed {
            let room = MAX_BUFFERED_BYTES - self.inbox.len();
            let read = (&self.stream)
                .take(room as u64)
                .read_to_end(&mut self.inbox);
            self.closed = !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        }
        let mut unread = &self.inbox[..];
        while let Some((kind, body, rest)) = split_frame(unread) {
            if kind != DATA {
                let reason = String::from_utf8_lossy(body).replace(char::is_control, " ");
                bail!("the peer failed: {reason}");
            }
            unread = rest;
        }
        ensure!(
            self.inbox.len() < MAX_BUFFERED_BYTES,
            "the peer sent too much"
        );
        ensure!(!self.closed, "the peer went away before the test ended");
        Ok(())
    }
}

/// The kind and body of the first frame, and what follows it.
fn split_frame(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((kind, body, rest))
}
