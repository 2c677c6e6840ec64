//! What passes between workers, as `docs/rdma.md` specifies it. Numbers are little-endian.

#![forbid(unsafe_code)]

use ucx_module::transport::MAX_PORTS;

use crate::addressing::Layer;

/// The first byte of a card and of a note.
const VERSION: u8 = 1;

/// A note fits the smallest datagram that InfiniBand allows.
pub const MAX_NOTE: usize = 256;

/// Something with a packed form.
pub trait Wire: Sized {
    /// Appends that form.
    fn put(&self, out: &mut Vec<u8>);
    /// Takes it off the front.
    fn take(bytes: &mut &[u8]) -> Option<Self>;

    /// The packed form alone.
    fn pack(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(MAX_NOTE);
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
    struct Place {
        /// What the port is connected to.
        layer: Layer,
        /// Its global address.
        gid: [u8; 16],
        /// Its address within an InfiniBand subnet.
        lid: u16,
        /// Its partition, with the bit for full membership.
        partition: u16,
        /// The longest packet's payload.
        mtu: u16,
        /// How many reads and atomics it can have under way on one queue pair, in either role.
        read_depth: u8,
        /// The queue pair that takes the worker's notes.
        control: u32,
    }
    if |place: &Place| matches!(place.mtu, 256 | 512 | 1024 | 2048 | 4096)
}

packed! {
    /// One side's part of a connection.
    struct Terms {
        /// Whether `queue_pair` is a reliable one, for this connection alone.
        is_reliable: bool,
        /// Where the data goes.
        queue_pair: u32,
        /// How many messages or datagrams the other side may send that have not been taken.
        window: u16,
    }
    if |terms: &Terms| terms.window >= 2
}

packed! {
    /// How far a receiver has come. Both counts wrap.
    struct Report {
        /// The number of datagrams that have arrived in order. Over RC, the credits owed.
        arrived: u32,
        /// The sender may start a message until it has sent this many.
        limit: u32,
    }
}

/// The module's part of a worker's address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Card {
    /// Whether the worker uses `rc_verbs`.
    pub has_rc: bool,
    /// Whether it uses `ud_verbs`.
    pub has_ud: bool,
    /// Its ports, in the order of the keys of its memory.
    pub places: Vec<Place>,
}

impl Wire for Card {
    fn put(&self, out: &mut Vec<u8>) {
        let count = self.places.len() as u8;
        [VERSION, self.has_rc.into(), self.has_ud.into(), count].put(out);
        self.places.iter().for_each(|place| place.put(out));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let [VERSION, has_rc, has_ud, count]: [u8; 4] = take(bytes)? else {
            return None;
        };
        let places: Option<Vec<_>> = (0..count).map(|_| take(bytes)).collect();
        Some(Self {
            has_rc: has_rc != 0,
            has_ud: has_ud != 0,
            places: places.filter(|places| places.len() <= MAX_PORTS)?,
        })
    }
}

/// A datagram about a connection. Any may be lost or repeated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// The receiver's token for the connection. A call for a link has 0, and one for a lane has
    /// that of its link.
    pub to: u64,
    /// The sender's token for it.
    pub from: u64,
    /// Where an answer goes.
    pub place: Place,
    /// What it says.
    pub body: Body,
}

/// What a note says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// Asks for a link.
    Call {
        /// The calling worker.
        caller: u64,
        /// The secret from the callee's address.
        secret: u128,
        /// The caller's part.
        terms: Terms,
        /// The caller's ports, for lanes in the other direction.
        card: Card,
    },
    /// Asks for a lane of an existing link.
    Lane(Terms),
    /// Grants either. A pong confirms it.
    Answer(Terms),
    /// Asks for a pong, after the receiver has looked at what has arrived.
    Ping,
    /// The sender lives, and has come this far.
    Pong(Report),
    /// The connection is over, or unknown. The report lets the peer tell whether all has arrived.
    Bye(Report),
}

impl Wire for Note {
    fn put(&self, out: &mut Vec<u8>) {
        VERSION.put(out);
        self.to.put(out);
        self.from.put(out);
        self.place.put(out);
        let (kind, fields) = match &self.body {
            Body::Call {
                caller,
                secret,
                terms,
                card,
            } => (
                1,
                [caller.pack(), secret.pack(), terms.pack(), card.pack()].concat(),
            ),
            Body::Lane(terms) => (2, terms.pack()),
            Body::Answer(terms) => (3, terms.pack()),
            Body::Ping => (4, Vec::new()),
            Body::Pong(report) => (5, report.pack()),
            Body::Bye(report) => (6, report.pack()),
        };
        out.push(kind);
        out.extend(fields);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u8::take(bytes).filter(|&version| version == VERSION)?;
        let (to, from, place) = (take(bytes)?, take(bytes)?, take(bytes)?);
        let body = match u8::take(bytes)? {
            1 => Body::Call {
                caller: take(bytes)?,
                secret: take(bytes)?,
                terms: take(bytes)?,
                card: take(bytes)?,
            },
            2 => Body::Lane(take(bytes)?),
            3 => Body::Answer(take(bytes)?),
            4 => Body::Ping,
            5 => Body::Pong(take(bytes)?),
            6 => Body::Bye(take(bytes)?),
            _ => return None,
        };
        Some(Self {
            to,
            from,
            place,
            body,
        })
    }
}

/// What precedes the data in a datagram of `ud_verbs`, after the receiver's token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The datagram's number, which wraps.
    pub number: u32,
    /// About the other direction.
    pub report: Report,
    /// The kind of its message.
    pub kind: u8,
    /// Any of the constants below.
    pub flags: u8,
}

impl Header {
    /// The packed length, with the token.
    pub const LEN: usize = 22;

    /// It has a number and data. Otherwise it is only a report.
    pub const DATA: u8 = 1;
    /// It ends its message.
    pub const LAST: u8 = 2;
    /// It asks for a report at once.
    pub const ASK: u8 = 4;
    /// Later datagrams than the report's have arrived, so that one is lost.
    pub const GAP: u8 = 8;

    /// The packed form.
    pub fn pack(self, token: u64) -> [u8; Self::LEN] {
        let mut out = [0; Self::LEN];
        out[..8].copy_from_slice(&token.to_le_bytes());
        let words = [self.number, self.report.arrived, self.report.limit];
        out[8..20].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        (out[20], out[21]) = (self.kind, self.flags);
        out
    }

    /// Takes the token and the header off a datagram.
    pub fn unpack(bytes: &mut &[u8]) -> Option<(u64, Self)> {
        let token = take(bytes)?;
        let header = Self {
            number: take(bytes)?,
            report: take(bytes)?,
            kind: take(bytes)?,
            flags: take(bytes)?,
        };
        Some((token, header))
    }
}

/// The full count, at or above `floor`, that a wrapping one stands for. Nothing if it is below.
pub fn widen(count: u32, floor: u64) -> Option<u64> {
    let ahead = count.wrapping_sub(floor as u32) as i32;
    u64::try_from(ahead).ok().map(|ahead| floor + ahead)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card() -> Card {
        let place = Place {
            layer: Layer::RoceV2,
            gid: *b"\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01",
            lid: 0x0102,
            partition: 0xffff,
            mtu: 4096,
            read_depth: 16,
            control: 0x11,
        };
        Card {
            has_rc: true,
            has_ud: false,
            places: vec![place],
        }
    }

    /// Cards are part of packed addresses, so every later release must read these bytes.
    #[test]
    fn the_stored_card_still_opens() {
        let stored = b"\x01\x01\0\x01\x02\0\0\0\0\0\0\0\0\0\0\xff\xff\xc0\0\x02\x01\
                       \x02\x01\xff\xff\0\x10\x10\x11\0\0\0";
        assert_eq!(Card::take(&mut &stored[..]), Some(card()));
        assert_eq!(card().pack(), stored);
    }

    #[test]
    fn a_note_fits_a_datagram_and_is_refused_if_cut() {
        let (mut card, report) = (card(), Report::default());
        card.places.resize(MAX_PORTS, card.places[0]);
        let terms = Terms {
            is_reliable: true,
            queue_pair: 7,
            window: 64,
        };
        let place = card.places[0];
        let call = Body::Call {
            caller: 1,
            secret: u128::MAX,
            terms,
            card,
        };
        let others = [Body::Lane(terms), Body::Answer(terms), Body::Ping];
        let reports = [Body::Pong(report), Body::Bye(report)];
        for body in [call].into_iter().chain(others).chain(reports) {
            let note = Note {
                to: 2,
                from: 3,
                place,
                body,
            };
            let packed = note.pack();
            assert!(packed.len() <= MAX_NOTE);
            assert!((0..packed.len()).all(|len| Note::take(&mut &packed[..len]).is_none()));
            assert_eq!(Note::take(&mut &packed[..]), Some(note));
        }
    }

    #[test]
    fn an_impossible_mtu_is_refused() {
        let mut card = card();
        card.places[0].mtu = Header::LEN as u16;
        assert_eq!(Card::take(&mut &card.pack()[..]), None);
    }

    #[test]
    fn counts_widen_across_the_wrap() {
        let floor = (3 << 32) - 2;
        assert_eq!(widen(5, floor), Some((3 << 32) + 5));
        assert_eq!(widen(floor as u32, floor), Some(floor));
        assert_eq!(widen(floor as u32 - 1, floor), None);
    }
}
