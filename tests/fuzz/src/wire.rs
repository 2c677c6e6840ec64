//! Hellos, CM messages, frames and messages, sent over loopback to a worker of our own.
//!
//! An input's first byte says how it is sent. In the rest, `<pass>..` stands for the pass in the
//! latest RTR.

use std::any::Any;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use ucx_api::{Access, Active, Atomic, Context, Endpoint, Listener, Protocol, TagFilter, Worker};
use ucx_uct::WIRE_VERSION;

use crate::client::{Client, Host, Region, frame, port_in};
use crate::sample;

/// The bits of the first byte. The others choose the size of the pieces.
const TO_LISTENER: u8 = 1;
const UNANNOUNCED: u8 = 2;

const REGION_LEN: usize = 40_000;
const RNDV: u8 = 9;
const RMA: u8 = 10;
const RTR: u8 = 2;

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

/// A worker with a listener.
pub struct Server {
    /// The worker.
    pub worker: Worker,
    /// Its endpoint, once it has accepted the socket's request.
    pub endpoint: Option<Endpoint>,
    listener: Listener,
}

impl Host for Server {
    fn progress(&mut self) {
        self.worker.progress();
        if let Some(request) = self.listener.try_take() {
            self.endpoint = self.worker.accept(request).ok();
        }
    }
}

impl Client<Server> {
    /// Connects to a listener, or else to the port in the worker's address.
    pub fn with_worker(to_listener: bool) -> Self {
        let worker = CONTEXT.worker().unwrap();
        let listener = worker.listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let port = match to_listener {
            true => listener.address().port(),
            false => port_in(&worker.address()),
        };
        let server = Server {
            worker,
            endpoint: None,
            listener,
        };
        Self::call(server, port)
    }

    /// Says what makes the worker take frames on this socket, and forgets the answers.
    pub fn introduce(&mut self, to_listener: bool) {
        if !to_listener {
            return self.greet(&self.host.worker.address());
        }
        let [mut request, mut confirmation] = ["request-3", "confirm-3"].map(sample);
        (request[4], confirmation[4]) = (WIRE_VERSION, WIRE_VERSION);
        self.ask(&request);
        self.say(&confirmation);
        // A flush is answered only once the connection manager has chosen the link.
        self.heard.clear();
        self.ask(&nested(RMA, 5, &[], b""));
    }

    /// The pass in the worker's latest RTR.
    fn last_pass(&self) -> [u8; 8] {
        let (mut rest, mut pass) = (&self.heard[..], [0; 8]);
        while let Some((&word, body)) = rest.split_first_chunk() {
            let len = u32::from_le_bytes(word) as usize >> 8;
            let Some((message, after)) = body.split_at_checked(len) else {
                break;
            };
            if let (RNDV, Some(&RTR), Some(last)) = (word[0], message.first(), message.last_chunk())
            {
                pass = *last;
            }
            rest = after;
        }
        pass
    }
}

/// A message whose first byte is a further kind.
fn nested(kind: u8, inner: u8, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    frame(
        kind,
        &[],
        &[&[inner], &frame(0, fields, rest)[4..]].concat(),
    )
}

/// Starts an operation of each kind that a peer can answer.
fn start_operations(endpoint: &Endpoint, key: &[u8]) -> impl Any {
    let remote = endpoint.remote_memory(key).unwrap();
    let by_rendezvous = Active {
        protocol: Protocol::Rendezvous,
        ..Active::default()
    };
    (
        endpoint.send_tag(1, vec![1_u8; 2000]),
        endpoint.send_tag_sync(2, [2_u8; 8]),
        endpoint.send_active(by_rendezvous, vec![3_u8; 100]),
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
    let mut client = Client::with_worker(to_listener);
    let worker = client.host.worker.clone();
    let memory = CONTEXT.map(vec![0_u8; REGION_LEN], Access::ReadWrite);
    let memory = memory.unwrap();
    let key = memory.key();
    let region = Region::in_key(&key[7..]);
    let inbox = worker.inbox(0).unwrap();
    let mut receives = vec![
        worker.receive_tag(1, vec![0_u8; 8]),
        worker.receive_tag(2, vec![0_u8; 300]),
    ];
    let _scattered = worker.receive_tag(3, (vec![0_u8; 7], vec![0_u8; 100]));
    if manner & UNANNOUNCED == 0 {
        client.introduce(to_listener);
    }
    let _operations = client
        .host
        .endpoint
        .as_ref()
        .map(|to| start_operations(to, &key));

    let (piece_len, mut piece) = (16 << (manner >> 2 & 7), Vec::new());
    while !rest.is_empty() && !client.is_over {
        let next = if rest.starts_with(b"<pass>..") {
            client.say(&std::mem::take(&mut piece));
            client.last_pass().into()
        } else {
            region.translate(rest)
        };
        rest = &rest[next.len()..];
        piece.extend(next);
        if piece.len() >= piece_len || rest.is_empty() {
            client.say(&std::mem::take(&mut piece));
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
    client.hang_up();
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let ([region, at], pass) = (Region::STAND_INS, u64::from_le_bytes(*b"<pass>.."));
    // The identifiers that a new worker gives to its operations.
    let id = |nth: u64| 1 << 32 | nth;
    let rts = |tag, len| frame(4, &[tag, tag, len], &[0; 2]);
    let word = |op: u8| [&[op, 8][..], &[1; 16]].concat();
    let conversations = [
        vec![sample("messages-3")],
        vec![
            nested(RMA, 1, &[region, at, 70], b""),
            frame(0xf0, &[], &[5; 70]),
            nested(RMA, 2, &[region, at, 20_000], b""),
            nested(RMA, 4, &[region, at], &word(5)),
            nested(RMA, 5, &[], b""),
        ],
        vec![
            nested(RNDV, RTR, &[id(1), 1, 1], b""),
            nested(RNDV, 1, &[id(2)], &[0; 9]),
            nested(RNDV, 7, &[id(3)], b""),
            nested(RMA, 7, &[16], &[6; 16]),
            nested(RMA, 6, &[], &[0; 9]),
            nested(RMA, 6, &[], &[0; 9]),
        ],
        vec![
            rts(2, 200),
            nested(RNDV, 5, &[id(1), pass, 100, 100], &[7; 100]),
            nested(RNDV, 5, &[id(1), pass, 0, 100], &[8; 100]),
            rts(3, 50),
            nested(RNDV, 3, &[id(1) + (2 << 32), 50], &[9; 50]),
        ],
        vec![
            rts(7, 1),
            nested(RNDV, 6, &[7, 1], b""),
            nested(RNDV, 8, &[7], &[1, 1, 0, 0, 0, 0, 0, 0, 0, 42]),
        ],
        vec![frame(2, &[5, 2000], b""), frame(0xf0, &[], &[1; 2000])],
    ];
    let frames = conversations.map(|frames| frames.concat());
    let announced = frames
        .iter()
        .flat_map(|frames| [0, TO_LISTENER].map(|manner| [&[manner | 8], &frames[..]].concat()));
    let connection = ["request-3", "confirm-3", "messages-3"].map(sample);
    let unannounced = [
        [vec![UNANNOUNCED | TO_LISTENER], connection.concat()].concat(),
        [&[UNANNOUNCED][..], b"UXRG", &[WIRE_VERSION; 34]].concat(),
    ];
    announced.chain(unannounced).collect()
}
