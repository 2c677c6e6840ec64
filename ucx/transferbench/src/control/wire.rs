//! The connection between rank 0 and another rank: one line of JSON for each message.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::net::sockopt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::machine::Host;
use crate::rank::{Reply, Request};

const MAX_MESSAGE_BYTES: u64 = 256 << 20;

/// Ranks must agree on this. The default data is in the host's byte order.
pub fn protocol() -> String {
    let order = if cfg!(target_endian = "big") {
        "big"
    } else {
        "little"
    };
    format!(
        "ucx_transferbench {} on a {order}-endian CPU",
        env!("CARGO_PKG_VERSION")
    )
}

/// A rank's first message.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub protocol: String,
    pub rank: usize,
    pub ranks: usize,
    pub host: Host,
}

/// From rank 0.
#[derive(Serialize, Deserialize)]
pub enum ControlMsg {
    Do(Box<Request>),
    /// The job is over; with the reason, if it failed.
    End(Option<String>),
}

/// To rank 0.
pub type Answer = Result<Reply, String>;

pub struct MessageWriter {
    stream: TcpStream,
    delay: Duration,
}

pub struct MessageReader(BufReader<TcpStream>);

/// `delay` follows each send. A host that vanishes is noticed in about 30 seconds.
pub fn open(stream: TcpStream, delay: Duration) -> Result<(MessageWriter, MessageReader)> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, Duration::from_secs(10))?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(5))?;
    sockopt::set_tcp_keepcnt(&stream, 4)?;
    // Keep-alive does not cover a message in flight. Some emulators lack this option.
    let _ = sockopt::set_tcp_user_timeout(&stream, 30_000);
    let reader = MessageReader(BufReader::new(stream.try_clone()?));
    Ok((MessageWriter { stream, delay }, reader))
}

impl MessageWriter {
    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.stream.write_all(&line)?;
        if !self.delay.is_zero() {
            thread::sleep(self.delay);
        }
        Ok(())
    }
}

impl MessageReader {
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        (&mut self.0)
            .take(MAX_MESSAGE_BYTES)
            .read_until(b'\n', &mut line)?;
        ensure!(line.ends_with(b"\n"), "its connection has closed");
        Ok(serde_json::from_slice(&line)?)
    }

    pub fn receive_within<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T> {
        self.0.get_ref().set_read_timeout(Some(timeout))?;
        let message = self.receive()?;
        self.0.get_ref().set_read_timeout(None)?;
        Ok(message)
    }
}
