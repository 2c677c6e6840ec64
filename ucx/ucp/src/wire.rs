//! The headers of protocol messages, which `docs/wire-format.md` specifies.
//!
//! Fields are little-endian and unaligned. Where a header has a `len`, the data follows in the
//! same message if it fits, and otherwise as a *body*: the bulk data or pieces that come next on
//! the link. `send` and `fetch` are generation-checked identifiers, never pointers.

#![forbid(unsafe_code)]

use ucx_ucs::span::{Span, SpanMut};
use ucx_uct::POLLED_PREFIX;

/// The longest tagged or active message that comes with its data, for which a receiver may have to
/// allocate. Anything longer goes by rendezvous.
pub(crate) const MAX_EAGER: usize = 16 << 30;

trait Field: Sized {
    fn len(&self) -> usize;
    fn put(self, room: &mut SpanMut<'_>);
    fn get(data: &mut Span<'_>) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            #[inline(always)]
            fn len(&self) -> usize {
                size_of::<Self>()
            }

            #[inline(always)]
            fn put(self, room: &mut SpanMut<'_>) {
                room.push(self.to_le_bytes());
            }

            #[inline(always)]
            fn get(data: &mut Span<'_>) -> Option<Self> {
                data.pop().map(Self::from_le_bytes)
            }
        }
    )*};
}

integer_fields!(i8, u8, u16, u64);

/// A length takes 64 bits, and one that this host cannot address is malformed.
impl Field for usize {
    #[inline(always)]
    fn len(&self) -> usize {
        8
    }

    #[inline(always)]
    fn put(self, room: &mut SpanMut<'_>) {
        (self as u64).put(room);
    }

    #[inline(always)]
    fn get(data: &mut Span<'_>) -> Option<Self> {
        u64::get(data)?.try_into().ok()
    }
}

/// A byte that is 1 if the field follows, and 0 if not.
impl<T: Field> Field for Option<T> {
    #[inline(always)]
    fn len(&self) -> usize {
        1 + self.as_ref().map_or(0, T::len)
    }

    #[inline(always)]
    fn put(self, room: &mut SpanMut<'_>) {
        u8::from(self.is_some()).put(room);
        if let Some(field) = self {
            field.put(room);
        }
    }

    #[inline(always)]
    fn get(data: &mut Span<'_>) -> Option<Self> {
        match u8::get(data)? {
            0 => Some(None),
            1 => T::get(data).map(Some),
            _ => None,
        }
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) struct $name { $(pub(crate) $field: $type),* }

        impl Field for $name {
            #[inline(always)]
            fn len(&self) -> usize {
                0 $(+ self.$field.len())*
            }

            #[inline(always)]
            fn put(self, room: &mut SpanMut<'_>) {
                $(self.$field.put(room);)*
            }

            #[inline(always)]
            fn get(data: &mut Span<'_>) -> Option<Self> {
                Some(Self { $($field: Field::get(data)?),* })
            }
        }
    )*};
}

records! {
    /// Data that stays with its sender until the receiver has a place for it. If `is_exposed`
    /// is not 0, the receiver may read it directly, at `location` and with `key`.
    Offer { send: u64, len: usize, is_exposed: u8, location: u64, key: u64 }
    /// Whom an active message is for. The application's header comes before the data.
    /// `reply_to` is the endpoint on which the sender wants a reply, if it wants one.
    Envelope { handler: u16, header_len: u16, reply_to: Option<Party> }
    /// An endpoint of the receiver's: its `number`th to `worker`, or with worker 0, the one that
    /// has this number from a client.
    Party { worker: u64, number: u64 }
    /// A place in mapped memory.
    Target { region: u64, address: u64 }
}

macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident = $kind:literal { $($field:ident: $type:ty),* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Header { $($(#[$doc])* $name { $($field: $type),* }),* }

        impl Header {
            #[inline(always)]
            pub(crate) fn kind(&self) -> u8 {
                match self { $(Self::$name { .. } => $kind),* }
            }

            #[inline(always)]
            pub(crate) fn packed_len(&self) -> usize {
                match self { $(Self::$name { $($field),* } => 0 $(+ $field.len())*),* }
            }

            /// Writes the header, and moves `room` past it.
            #[inline(always)]
            pub(crate) fn pack(&self, room: &mut SpanMut<'_>) {
                match *self { $(Self::$name { $($field),* } => { $($field.put(room);)* })* }
            }

            /// Reads a header once, and moves `data` past it.
            #[inline(always)]
            pub(crate) fn unpack(kind: u8, data: &mut Span<'_>) -> Option<Self> {
                match kind {
                    $($kind => Some(Self::$name { $($field: Field::get(data)?),* }),)*
                    _ => None,
                }
            }
        }
    };
}

headers! {
    /// A tagged message, whole.
    Tag = 1 { tag: u64 }
    /// A tagged message with a body.
    TagLong = 2 { tag: u64, len: usize }
    /// A tagged message, whole, that wants an `Ack` when it is matched.
    TagSync = 3 { tag: u64, send: u64 }
    /// A tagged message by rendezvous. It is answered by `Ack` or `Pull`.
    TagOffer = 4 { tag: u64, offer: Offer }
    /// An active message.
    Am = 5 { envelope: Envelope, len: usize }
    /// An active message by rendezvous.
    AmOffer = 6 { envelope: Envelope, offer: Offer }
    /// Ends a send or a flush. `read` bytes were read directly.
    Ack = 7 { send: u64, status: i8, read: usize }
    /// Asks for offered data. It is answered by `Data` or `Refuse`, or by stripes if `pass` is
    /// not 0.
    Pull = 8 { send: u64, fetch: u64, pass: u64 }
    /// The data that was asked for.
    Data = 9 { fetch: u64, len: usize }
    /// Says why there is no data.
    Refuse = 10 { fetch: u64, status: i8 }
    /// Part of a body, cut where the sender's datatype cut it.
    Piece = 11 {}
    /// Writes mapped memory.
    Put = 12 { target: Target, len: usize }
    /// Reads mapped memory. It is answered by `Data` or `Refuse`.
    Get = 13 { target: Target, len: usize, fetch: u64 }
    /// Changes one word. Unless `fetch` is 0, it is answered by `Fetched` or `Refuse`.
    Atomic = 14 { target: Target, op: u8, width: u8, operand: u64, compare: u64, fetch: u64 }
    /// The word before an atomic operation.
    Fetched = 15 { fetch: u64, value: u64 }
    /// Asks for an `Ack` once everything before it has been carried out.
    Flush = 16 { send: u64 }
    /// Part of the data that was asked for, on any link. The whole is answered by `Ack`.
    Stripe = 17 { fetch: u64, pass: u64, offset: usize, len: usize }
    /// Bytes of a stream.
    Stream = 18 { to: Party, len: usize }
    /// The partner of a client's or a server's endpoint has been closed.
    Goodbye = 19 { to: Party }
    /// Asks to drop a tagged message that waits for its match. If that works, `Ack` says so.
    Cancel = 20 { tag: u64, send: u64 }
    /// Starts or ends the holding back of a stream, by the name that its bytes carry, or else of
    /// tagged messages.
    Throttle = 21 { stream: Option<Party>, is_on: u8 }
    /// Says that what follows must not affect the gets before it.
    Fence = 22 {}
    /// Asks for the GPU memory of an offer. It is answered by `Lend`, or as `Pull` is.
    Borrow = 32 { send: u64, fetch: u64 }
    /// What lets the receiver map that memory. It is answered by `Return`, `Pull` or `Ack`.
    Lend = 33 { fetch: u64 }
    /// The memory has been copied. It is answered by `Intact` or `Refuse`.
    Return = 34 { send: u64, fetch: u64 }
    /// The send was still under way when its memory was returned.
    Intact = 35 { fetch: u64 }
}

impl Header {
    /// Writes a whole message: the header, `preamble` and `data`, which together fill `room`.
    #[inline(always)]
    pub(crate) fn pack_with(&self, mut room: SpanMut<'_>, preamble: Span<'_>, mut data: Span<'_>) {
        let fixed = self.packed_len() + preamble.len();
        let early = POLLED_PREFIX.saturating_sub(fixed);
        if data.len() > early {
            room.skip(fixed + early).copy_from(data.skip(early));
            data = data.take(early);
        }
        self.pack(&mut room);
        if !preamble.is_empty() {
            room = room.skip(room.copy_from(preamble));
        }
        room.copy_from(data);
    }
}

// The kinds that the receiver looks for before anything else.
pub(crate) const TAG_KIND: u8 = 1;
pub(crate) const AM_KIND: u8 = 5;
pub(crate) const STREAM_KIND: u8 = 18;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn packed(header: Header) -> Vec<u8> {
        let mut bytes = vec![0; header.packed_len()];
        header.pack(&mut SpanMut::from(&mut bytes[..]));
        bytes
    }

    #[test]
    fn fields_are_little_endian_and_unpadded() {
        let ack = Header::Ack {
            send: 0x0102,
            status: -9,
            read: 3,
        };
        assert_eq!(
            packed(ack),
            [2, 1, 0, 0, 0, 0, 0, 0, 0xf7, 3, 0, 0, 0, 0, 0, 0, 0]
        );
        let zeroes = |kind| Header::unpack(kind, &mut Span::from(&[0; 32][..]));
        assert!(matches!(
            [TAG_KIND, AM_KIND, STREAM_KIND].map(zeroes),
            [
                Some(Header::Tag { .. }),
                Some(Header::Am { .. }),
                Some(Header::Stream { .. })
            ]
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_unpacks_packs_to_the_same_bytes(kind in 0..37u8, bytes in prop::collection::vec(any::<u8>(), 0..64)) {
            let mut rest = Span::from(&bytes[..]);
            if let Some(header) = Header::unpack(kind, &mut rest) {
                prop_assert_eq!(header.kind(), kind);
                prop_assert_eq!(&packed(header)[..], &bytes[..bytes.len() - rest.len()]);
            }
        }
    }
}
