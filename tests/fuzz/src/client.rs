//! A plain socket, connected over the loopback interface to a part of the library.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::{Duration, Instant};

use ucx_uct::WIRE_VERSION;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(100);

/// The library's end.
pub trait Host {
    /// Lets it work.
    fn progress(&mut self);
}

/// A host, and the socket.
pub struct Client<H> {
    /// The host.
    pub host: H,
    /// All that it has sent.
    pub heard: Vec<u8>,
    socket: TcpStream,
    pub(crate) is_over: bool,
}

/// The port in a packed address that has only the loopback interface.
pub(crate) fn port_in(address: &[u8]) -> u16 {
    match &address[50..58] {
        &[2, 6, 127, 0, 0, 1, low, high] => u16::from_le_bytes([low, high]),
        other => panic!("the first section is {other:?}"),
    }
}

impl<H: Host> Client<H> {
    pub(crate) fn call(host: H, port: u16) -> Self {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            host,
            heard: Vec::new(),
            socket,
            is_over: false,
        }
    }

    fn progress(&mut self) {
        self.host.progress();
        if let Err(error) = self.socket.read_to_end(&mut self.heard) {
            self.is_over |= error.kind() != ErrorKind::WouldBlock;
        } else {
            self.is_over = true;
        }
    }

    /// Progresses until `is_done`, or until the host has hung up.
    pub fn wait(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) && !self.is_over {
            assert!(start.elapsed() < HANG, "it hangs");
            self.progress();
        }
    }

    /// Sends `bytes`, or as many as the host takes before it hangs up.
    pub fn say(&mut self, mut bytes: &[u8]) {
        self.wait(|this| {
            bytes = &bytes[this.socket.write(bytes).unwrap_or(0)..];
            bytes.is_empty()
        });
        self.progress();
    }

    /// Says `bytes`, and waits for an answer, which it forgets.
    pub(crate) fn ask(&mut self, bytes: &[u8]) {
        self.say(bytes);
        self.wait(|this| !this.heard.is_empty());
        assert!(!self.is_over, "a sound client was dropped");
        self.heard.clear();
    }

    /// Shows the secret in a packed address.
    pub(crate) fn greet(&mut self, address: &[u8]) {
        let id_and_secret = &address[10..34];
        self.ask(&[b"UXRG", &[WIRE_VERSION, 0][..], b"a caller", id_and_secret].concat());
    }

    /// The host has to hang up too.
    pub(crate) fn hang_up(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        self.wait(|_| false);
    }
}

/// A message whose header starts with 8-byte fields.
pub(crate) fn frame(kind: u8, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let word = ((fields.len() * 8 + rest.len()) as u32) << 8 | u32::from(kind);
    let fields = fields.iter().flat_map(|field| field.to_le_bytes());
    let header = word.to_le_bytes().into_iter().chain(fields);
    header.chain(rest.iter().copied()).collect()
}

/// Registered memory. Its numbers differ from run to run, so an input has stand-ins for them:
/// `<region>`, and `<at:` with a 4-byte offset.
pub(crate) struct Region {
    id: [u8; 8],
    start: u64,
}

impl Region {
    /// The stand-ins for the id, and for the address of the second word.
    pub(crate) const STAND_INS: [u64; 2] = [
        u64::from_le_bytes(*b"<region>"),
        u64::from_le_bytes(*b"<at:\x08\0\0\0"),
    ];

    /// Takes the part of a packed key that starts with the id.
    pub(crate) fn in_key(fields: &[u8]) -> Self {
        Self {
            id: *fields.first_chunk().unwrap(),
            start: u64::from_le_bytes(*fields[8..].first_chunk().unwrap()),
        }
    }

    /// What the start of `input` stands for, which is as long as its stand-in.
    pub(crate) fn translate(&self, input: &[u8]) -> Vec<u8> {
        match input.first_chunk() {
            Some(b"<region>") => self.id.into(),
            Some(&[b'<', b'a', b't', b':', ref offset @ ..]) => {
                let offset = i32::from_le_bytes(*offset).into();
                self.start.wrapping_add_signed(offset).to_le_bytes().into()
            }
            _ => input[..1].into(),
        }
    }
}
