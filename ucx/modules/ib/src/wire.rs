//! What passes between workers, as `docs/rdma.md` specifies it. Numbers are little-endian.

#![forbid(unsafe_code)]

use ucx_module::transport::MAX_PORTS;

use crate::addressing::Layer;

/// The first byte of a card and of a note.
const VERSION: u8 = 1;

/// A note fits the smallest datagram that InfiniBand allows.
pub const MAX_WIREUP_MSG: usize = 256;

/// Something with a packed form.
pub trait Wire: Sized {
    /// Appends that form.
    fn put(&self, out: &mut Vec<u8>);
    /// Takes it off the front.
    fn take(bytes: &mut &[u8]) -> Option<Self>;

    /// The packed form alone.
    fn pack(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(MAX_WIREUP_MSG);
        self.put(&mut out);
        out
    }
}

fn take<T: Wire>(bytes: &mut &[u8]) -> Option<T> {
    T::take(bytes)
}

impl<const N: usize> Wire for [u8; N] {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let first;
        (first, *bytes) = bytes.split_first_chunk()?;
        Some(*first)
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn put(&self, out: &mut Vec<u8>) {
                self.to_le_bytes().put(out);
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                take(bytes).map(Self::from_le_bytes)
            }
        }
    )*};
}
numbers!(u8, u16, u32, u64, u128);

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        u8::from(*self).put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u8::take(bytes).map(|byte| byte != 0)
    }
}

impl Wire for Layer {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u8).put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let layers = [Self::InfiniBand, Self::RoceV1, Self::RoceV2];
        layers.get(usize::from(u8::take(bytes)?)).copied()
    }
}

/// Defines a structure that is packed field by field, and refused unless `$is_sound`.
macro_rules! packed {
    (
        $(#[$meta:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }
        $(if $is_sound:expr)?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: take(bytes)?,)* })$(.filter($is_sound))?
            }
        }
    };
}

packed! {
    /// A worker on one port.
    struct PortAddress {
        /// What the port is connected to.
        layer: Layer,
        /// Its global address.
        gid: [u8; 16],
        /// Its address within an InfiniBand subnet.
        lid: u16,
        /// Its partition, with the bit for full membership.
        pkey: u16,
        /// The longest packet's payload.
        mtu: u16,
        /// How many reads and atomics it can have under way on one QP, in either role.
        max_rd_atomic: u8,
        /// The QP that takes the worker's notes.
        wireup_qpn: u32,
    }
    if |port_addr: &PortAddress| matches!(port_addr.mtu, 256 | 512 | 1024 | 2048 | 4096)
}

packed! {
    /// One side's part of a connection.
    struct QpParams {
        /// Whether `qpn` is a reliable one, for this connection alone.
        is_rc: bool,
        /// Where the data goes.
        qpn: u32,
        /// How many messages or datagrams the other side may send that have not been taken.
        window: u16,
    }
    if |params: &QpParams| params.window >= 2
}

packed! {
    /// How far a receiver has come. Both counts wrap.
    struct Ack {
        /// The number of datagrams that have arrived in order. Over RC, the credits owed.
        arrived: u32,
        /// The sender may start a message until it has sent this many.
        limit: u32,
    }
}

/// The module's part of a worker's address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IfaceAddress {
    /// Whether the worker uses `rc_verbs`.
    pub has_rc: bool,
    /// Whether it uses `ud_verbs`.
    pub has_ud: bool,
    /// Its ports, in the order of the keys of its memory.
    pub ports: Vec<PortAddress>,
}

impl Wire for IfaceAddress {
    fn put(&self, out: &mut Vec<u8>) {
        let count = self.ports.len() as u8;
        [VERSION, self.has_rc.into(), self.has_ud.into(), count].put(out);
        self.ports.iter().for_each(|port_addr| port_addr.put(out));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let [VERSION, has_rc, has_ud, count]: [u8; 4] = take(bytes)? else {
            return None;
        };
        let ports: Option<Vec<_>> = (0..count).map(|_| take(bytes)).collect();
        Some(Self {
            has_rc: has_rc != 0,
            has_ud: has_ud != 0,
            ports: ports.filter(|ports| ports.len() <= MAX_PORTS)?,
        })
    }
}

/// A datagram about a connection. Any may be lost or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireupMsg {
    /// The receiver's token for the connection. A call for a link has 0, and one for an RMA QP has
    /// that of its link.
    pub to: u64,
    /// The sender's token for it.
    pub from: u64,
    /// Where an answer goes.
    pub port_addr: PortAddress,
    /// What it says.
    pub body: Body,
}

/// What a note says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Asks for a link.
    Connect {
        /// The calling worker.
        worker_id: u64,
        /// The secret from the callee's address.
        secret: u128,
        /// The caller's part.
        params: QpParams,
        /// The caller's ports, for RMA QPs in the other direction.
        address: IfaceAddress,
    },
    /// Asks for an RMA QP of an existing link.
    ConnectRma(QpParams),
    /// Grants either. A pong confirms it.
    Accept(QpParams),
    /// Asks for a pong, after the receiver has looked at what has arrived.
    Ping,
    /// The sender lives, and has come this far.
    Pong(Ack),
    /// The connection is over, or unknown. The ACK lets the peer tell whether all has arrived.
    Disconnect(Ack),
}

impl Wire for WireupMsg {
    fn put(&self, out: &mut Vec<u8>) {
        VERSION.put(out);
        self.to.put(out);
        self.from.put(out);
        self.port_addr.put(out);
        let (kind, fields) = match &self.body {
            Body::Connect {
                worker_id,
                secret,
                params,
                address,
            } => (
                1,
                [
                    worker_id.pack(),
                    secret.pack(),
                    params.pack(),
                    address.pack(),
                ]
                .concat(),
            ),
            Body::ConnectRma(params) => (2, params.pack()),
            Body::Accept(params) => (3, params.pack()),
            Body::Ping => (4, Vec::new()),
            Body::Pong(ack) => (5, ack.pack()),
            Body::Disconnect(ack) => (6, ack.pack()),
        };
        out.push(kind);
        out.extend(fields);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u8::take(bytes).filter(|&version| version == VERSION)?;
        let (to, from, port_addr) = (take(bytes)?, take(bytes)?, take(bytes)?);
        let body = match u8::take(bytes)? {
            1 => Body::Connect {
                worker_id: take(bytes)?,
                secret: take(bytes)?,
                params: take(bytes)?,
                address: take(bytes)?,
            },
            2 => Body::ConnectRma(take(bytes)?),
            3 => Body::Accept(take(bytes)?),
            4 => Body::Ping,
            5 => Body::Pong(take(bytes)?),
            6 => Body::Disconnect(take(bytes)?),
            _ => return None,
        };
        Some(Self {
            to,
            from,
            port_addr,
            body,
        })
    }
}

/// What precedes the data in a datagram of `ud_verbs`, after the receiver's token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UdHeader {
    /// The datagram's number, which wraps.
    pub number: u32,
    /// About the other direction.
    pub ack: Ack,
    /// The kind of its message.
    pub kind: u8,
    /// Any of the constants below.
    pub flags: u8,
}

impl UdHeader {
    /// The packed length, with the token.
    pub const LEN: usize = 22;

    /// It has a number and data. Otherwise it is only an ACK.
    pub const DATA: u8 = 1;
    /// It ends its message.
    pub const LAST: u8 = 2;
    /// It asks for an ACK at once.
    pub const ACK_REQ: u8 = 4;
    /// Later datagrams than the ACK's have arrived, so that one is lost.
    pub const NAK: u8 = 8;

    /// The packed form.
    pub fn pack(self, token: u64) -> [u8; Self::LEN] {
        let mut out = [0; Self::LEN];
        out[..8].copy_from_slice(&token.to_le_bytes());
        let words = [self.number, self.ack.arrived, self.ack.limit];
        out[8..20].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        (out[20], out[21]) = (self.kind, self.flags);
        out
    }

    /// Takes the token and the header off a datagram.
    pub fn unpack(bytes: &mut &[u8]) -> Option<(u64, Self)> {
        let token = take(bytes)?;
        let header = Self {
            number: take(bytes)?,
            ack: take(bytes)?,
            kind: take(bytes)?,
            flags: take(bytes)?,
        };
        Some((token, header))
    }
}

/// The full count, at or above `floor`, that a wrapping one stands for. `None` if it is below.
pub fn widen(count: u32, floor: u64) -> Option<u64> {
    let ahead = count.wrapping_sub(floor as u32) as i32;
    u64::try_from(ahead).ok().map(|ahead| floor + ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address() -> IfaceAddress {
        let port_addr = PortAddress {
            layer: Layer::RoceV2,
            gid: *b"\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01",
            lid: 0x0102,
            pkey: 0xffff,
            mtu: 4096,
            max_rd_atomic: 16,
            wireup_qpn: 0x11,
        };
        IfaceAddress {
            has_rc: true,
            has_ud: false,
            ports: vec![port_addr],
        }
    }

    /// Cards are part of packed addresses, so every later release must read these bytes.
    #[test]
    fn the_stored_card_still_opens() {
        let stored = b"\x01\x01\0\x01\x02\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01\
                       \x02\x01\xff\xff\0\x10\x10\x11\0\0\0";
        assert_eq!(IfaceAddress::take(&mut &stored[..]), Some(address()));
        assert_eq!(address().pack(), stored);
    }

    #[test]
    fn a_note_fits_a_datagram_and_is_refused_if_cut() {
        let (mut address, ack) = (address(), Ack::default());
        address.ports.resize(MAX_PORTS, address.ports[0]);
        let params = QpParams {
            is_rc: true,
            qpn: 7,
            window: 64,
        };
        let port_addr = address.ports[0];
        let call = Body::Connect {
            worker_id: 1,
            secret: u128::MAX,
            params,
            address,
        };
        let others = [Body::ConnectRma(params), Body::Accept(params), Body::Ping];
        let reports = [Body::Pong(ack), Body::Disconnect(ack)];
        for body in [call].into_iter().chain(others).chain(reports) {
            let msg = WireupMsg {
                to: 2,
                from: 3,
                port_addr,
                body,
            };
            let packed = msg.pack();
            assert!(packed.len() <= MAX_WIREUP_MSG);
            assert!((0..packed.len()).all(|len| WireupMsg::take(&mut &packed[..len]).is_none()));
            assert_eq!(WireupMsg::take(&mut &packed[..]), Some(msg));
        }
    }

    #[test]
    fn an_impossible_mtu_is_refused() {
        let mut address = address();
        address.ports[0].mtu = UdHeader::LEN as u16;
        assert_eq!(IfaceAddress::take(&mut &address.pack()[..]), None);
    }

    #[test]
    fn counts_widen_across_the_wrap() {
        let floor = (3 << 32) - 2;
        assert_eq!(widen(5, floor), Some((3 << 32) + 5));
        assert_eq!(widen(floor as u32, floor), Some(floor));
        assert_eq!(widen(floor as u32 - 1, floor), None);
    }
}
