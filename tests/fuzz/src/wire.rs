//! Greetings, notes, frames and messages, sent over the loopback interface to a worker of our own.
//!
//! An input's first byte says how it is sent. In the rest, `<region>`, `<pass>..` and `<at:` with a
//! 4-byte offset stand for numbers that differ from run to run.

use std::any::Any;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ucx_api::{Access, Active, Atomic, Context, Endpoint, Listener, Protocol, TagFilter, Worker};
use ucx_uct::WIRE_VERSION;

use crate::sample;

/// The bits of the first byte. The others choose the size of the pieces.
const TO_LISTENER: u8 = 1;
const UNANNOUNCED: u8 = 2;

const REGION_LEN: usize = 40_000;
const PULL_KIND: u8 = 8;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(100);

static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
    let settings = [
        ("TLS", "tcp"),
        ("NET_DEVICES", "lo"),
        ("TCP_AF_PRIO", "inet"),
        ("UNEXPECTED_LIMIT", "1K"),
        ("RNDV_THRESH", "1K"),
        ("LOG_LEVEL", "fatal"),
    ];
    let set = |builder: ucx_api::ContextBuilder, (name, value)| builder.set(name, value);
    let builder = settings.into_iter().fold(Context::builder(), set);
    builder.build().unwrap()
});

/// A worker, and a plain socket that is connected to it.
pub struct Conversation {
    /// The worker.
    pub worker: Worker,
    /// Its endpoint, once it has accepted the socket's request.
    pub endpoint: Option<Endpoint>,
    /// All that it has sent.
    pub heard: Vec<u8>,
    listener: Listener,
    socket: TcpStream,
    is_over: bool,
}

impl Conversation {
    /// Connects to a listener, or else to the port in the worker's address.
    pub fn open(to_listener: bool) -> Self {
        let worker = CONTEXT.worker().unwrap();
        let listener = worker.listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let port = match (to_listener, &worker.address()[50..58]) {
            (true, _) => listener.address().port(),
            (false, &[2, 6, 127, 0, 0, 1, low, high]) => u16::from_le_bytes([low, high]),
            (false, other) => panic!("the worker's first section is {other:?}"),
        };
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self {
            worker,
            endpoint: None,
            heard: Vec::new(),
            listener,
            socket,
            is_over: false,
        }
    }

    fn progress(&mut self) {
        self.worker.progress();
        if let Some(request) = self.listener.try_take() {
            self.endpoint = self.worker.accept(request).ok();
        }
        if let Err(error) = self.socket.read_to_end(&mut self.heard) {
            self.is_over |= error.kind() != ErrorKind::WouldBlock;
        } else {
            self.is_over = true;
        }
    }

    /// Progresses until `is_done`, or until the worker has hung up.
    pub fn wait(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) && !self.is_over {
            assert!(start.elapsed() < HANG, "it hangs");
            self.progress();
        }
    }

    /// Sends `bytes`, or as many as the worker takes before it hangs up.
    pub fn say(&mut self, mut bytes: &[u8]) {
        self.wait(|this| {
            bytes = &bytes[this.socket.write(bytes).unwrap_or(0)..];
            bytes.is_empty()
        });
        self.progress();
    }

    /// Says what makes the worker take frames on this socket, and forgets the answers.
    pub fn introduce(&mut self, to_listener: bool) {
        if to_listener {
            let [mut request, mut confirmation] = ["request-2", "confirm-2"].map(sample);
            (request[4], confirmation[4]) = (WIRE_VERSION, WIRE_VERSION);
            self.say(&request);
            self.wait(|this| !this.heard.is_empty());
            self.say(&confirmation);
            // A flush is answered only once the link has left the lobby.
            self.heard.clear();
            self.say(&frame(16, &[0], b""));
        } else {
            let id_and_secret = &self.worker.address()[10..34];
            self.say(&[b"UXRG", &[WIRE_VERSION, 0][..], b"a caller", id_and_secret].concat());
        }
        self.wait(|this| !this.heard.is_empty());
        assert!(!self.is_over, "a sound caller was dropped");
        self.heard.clear();
    }

    /// The pass in the worker's latest `Pull`.
    fn last_pass(&self) -> [u8; 8] {
        let (mut rest, mut pass) = (&self.heard[..], [0; 8]);
        while let Some((&word, body)) = rest.split_first_chunk() {
            let len = u32::from_le_bytes(word) as usize >> 8;
            let Some((message, after)) = body.split_at_checked(len) else {
                break;
            };
            if let (PULL_KIND, Some(last)) = (word[0], message.last_chunk()) {
                pass = *last;
            }
            rest = after;
        }
        pass
    }
}

/// Starts an operation of each kind that a peer can answer.
fn start_operations(endpoint: &Endpoint, key: &[u8]) -> impl Any {
    let remote = endpoint.remote_memory(key).unwrap();
    let offered = Active {
        protocol: Protocol::Rendezvous,
        ..Active::default()
    };
    (
        endpoint.send_tag(1, vec![1_u8; 2000]),
        endpoint.send_tag_sync(2, [2_u8; 8]),
        endpoint.send_active(offered, vec![3_u8; 100]),
        remote.get(0, vec![0_u8; 16]),
        remote.fetch_update(0, Atomic::Add(1_u32)),
        remote.put(8, [4_u8; 8]),
        endpoint.receive_stream_exact(vec![0_u8; 100]),
        endpoint.receive_stream(vec![0_u32; 5]),
        endpoint.flush(),
    )
}

/// The worker must not crash or hang, and must hang up once its peer has.
pub(crate) fn check(input: &[u8]) {
    let Some((&manner, mut rest)) = input.split_first() else {
        return;
    };
    let to_listener = manner & TO_LISTENER != 0;
    let mut talk = Conversation::open(to_listener);
    let worker = talk.worker.clone();
    let memory = CONTEXT.map(vec![0_u8; REGION_LEN], Access::ReadWrite);
    let memory = memory.unwrap();
    let key = memory.key();
    let start = u64::from_le_bytes(*key[15..].first_chunk().unwrap());
    let inbox = worker.inbox(0).unwrap();
    let mut receives = vec![
        worker.receive_tag(1, vec![0_u8; 8]),
        worker.receive_tag(2, vec![0_u8; 300]),
    ];
    let _scattered = worker.receive_tag(3, (vec![0_u8; 7], vec![0_u8; 100]));
    if manner & UNANNOUNCED == 0 {
        talk.introduce(to_listener);
    }
    let _operations = talk.endpoint.as_ref().map(|to| start_operations(to, &key));

    let (piece_len, mut piece) = (16 << (manner >> 2 & 7), Vec::new());
    while !rest.is_empty() && !talk.is_over {
        let len = match rest.first_chunk() {
            Some(b"<region>") => append(&mut piece, &key[7..15]),
            Some(&[b'<', b'a', b't', b':', ref offset @ ..]) => {
                let address = start.wrapping_add_signed(i32::from_le_bytes(*offset).into());
                append(&mut piece, &address.to_le_bytes())
            }
            Some(b"<pass>..") => {
                talk.say(&std::mem::take(&mut piece));
                append(&mut piece, &talk.last_pass())
            }
            _ => append(&mut piece, &rest[..1]),
        };
        rest = &rest[len..];
        if piece.len() >= piece_len || rest.is_empty() {
            talk.say(&std::mem::take(&mut piece));
            while let Some(message) = inbox.try_take() {
                drop(message.reply_endpoint());
                receives.push(message.receive(vec![0; 50]));
            }
            // Odd tags are received late, and the even ones never.
            let odd = TagFilter { tag: 1, mask: 1 };
            let message = worker.try_take_message(odd);
            receives.extend(message.map(|message| message.receive(vec![0; 200])));
        }
    }
    let _ = talk.socket.shutdown(Shutdown::Write);
    talk.wait(|_| false);
}

fn append(piece: &mut Vec<u8>, bytes: &[u8]) -> usize {
    piece.extend(bytes);
    bytes.len()
}

/// A message whose header starts with 8-byte fields.
fn frame(kind: u8, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let word = ((fields.len() * 8 + rest.len()) as u32) << 8 | u32::from(kind);
    let fields = fields.iter().flat_map(|field| field.to_le_bytes());
    let header = word.to_le_bytes().into_iter().chain(fields);
    header.chain(rest.iter().copied()).collect()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let [region, at, pass] =
        [b"<region>", b"<at:\x08\0\0\0", b"<pass>.."].map(|text| u64::from_le_bytes(*text));
    // The identifiers that a new worker gives to its operations.
    let id = |nth: u64| 1 << 32 | nth;
    let offer = |tag, len| frame(4, &[tag, 9, len], &[0; 17]);
    let word = |op: u8| [&[op, 8][..], &[1; 24]].concat();
    let conversations = [
        vec![sample("messages-2")],
        vec![
            frame(12, &[region, at, 70], b""),
            frame(0xf0, &[], &[5; 70]),
            frame(13, &[region, at, 20_000, 1], b""),
            frame(14, &[region, at], &word(2)),
            frame(22, &[], b""),
        ],
        vec![
            frame(8, &[id(1), 1, 1], b""),
            frame(7, &[id(2)], &[0; 9]),
            frame(9, &[id(1), 16], &[6; 16]),
            frame(15, &[id(2), 7], b""),
            frame(7, &[id(4)], &[0; 9]),
        ],
        vec![
            offer(2, 200),
            frame(17, &[id(3), pass, 100, 100], &[7; 100]),
            frame(17, &[id(3), pass, 0, 100], &[8; 100]),
            offer(3, 50),
            frame(9, &[id(3) + (2 << 32), 50], &[9; 50]),
        ],
        vec![frame(2, &[5, 2000], b""), frame(0xf0, &[], &[1; 2000])],
    ];
    let frames = conversations.map(|frames| frames.concat());
    let announced = frames
        .iter()
        .flat_map(|frames| [0, TO_LISTENER].map(|manner| [&[manner | 8], &frames[..]].concat()));
    let meeting = ["request-2", "confirm-2", "messages-2"].map(sample);
    let unannounced = [
        [vec![UNANNOUNCED | TO_LISTENER], meeting.concat()].concat(),
        [&[UNANNOUNCED][..], b"UXRG", &[WIRE_VERSION; 34]].concat(),
    ];
    announced.chain(unannounced).collect()
}
