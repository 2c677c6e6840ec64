//! The one codec for everything that passes between processes.
//!
//! Fields are little-endian and unpadded. They are read and written through spans, so each byte
//! of a message in shared memory is read once, and checked only after that.

use crate::span::{Span, SpanMut, append_with};

/// A value with a packed form.
pub trait Field: Sized {
    /// The length of the packed form.
    fn packed_len(&self) -> usize;

    /// Writes it, and moves `room` past it.
    fn put(&self, room: &mut SpanMut<'_>);

    /// Reads it, and moves `data` past it. `None` if `data` is short or malformed.
    fn get(data: &mut Span<'_>) -> Option<Self>;

    /// Appends the packed form to `bytes`.
    fn pack_into(&self, bytes: &mut Vec<u8>) {
        append_with(bytes, self.packed_len(), |mut room| {
            self.put(&mut room);
            self.packed_len()
        });
    }

    /// The packed form.
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.pack_into(&mut bytes);
        bytes
    }

    /// Reads it from the start of `bytes`, and moves `bytes` past it.
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut rest = Span::from(*bytes);
        let value = Self::get(&mut rest)?;
        *bytes = &bytes[bytes.len() - rest.len()..];
        Some(value)
    }
}

/// Implements [`Field`] for a type that is packed as another: `TYPE as PACKED, TO, FROM`, where
/// `TO` takes the value and `FROM` returns an `Option`.
#[macro_export]
macro_rules! packed_as {
    ($type:ty as $packed:ty, $to:expr, $from:expr) => {
        impl $crate::codec::Field for $type {
            #[inline(always)]
            fn packed_len(&self) -> usize {
                let to: fn(Self) -> $packed = $to;
                $crate::codec::Field::packed_len(&to(*self))
            }

            #[inline(always)]
            fn put(&self, room: &mut $crate::span::SpanMut<'_>) {
                let to: fn(Self) -> $packed = $to;
                $crate::codec::Field::put(&to(*self), room);
            }

            #[inline(always)]
            fn get(data: &mut $crate::span::Span<'_>) -> Option<Self> {
                let from: fn($packed) -> Option<Self> = $from;
                from($crate::codec::Field::get(data)?)
            }
        }
    };
}

impl<const N: usize> Field for [u8; N] {
    #[inline(always)]
    fn packed_len(&self) -> usize {
        N
    }

    #[inline(always)]
    fn put(&self, room: &mut SpanMut<'_>) {
        room.push(*self);
    }

    #[inline(always)]
    fn get(data: &mut Span<'_>) -> Option<Self> {
        data.pop()
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        packed_as!($integer as [u8; size_of::<$integer>()], Self::to_le_bytes, |bytes| {
            Some(Self::from_le_bytes(bytes))
        });
    )*};
}

integers!(i8, u8, u16, u32, u64);
// A length that this host cannot address is malformed.
packed_as!(usize as u64, |len| len as u64, |len| len.try_into().ok());
packed_as!(bool as u8, u8::from, |byte| (byte < 2).then_some(byte == 1));
packed_as!(crate::Result as i8, crate::status::status_of, |code| {
    Some(crate::status::result_of(code))
});

/// A `bool`, and the value if that is true.
impl<T: Field> Field for Option<T> {
    #[inline(always)]
    fn packed_len(&self) -> usize {
        1 + self.as_ref().map_or(0, T::packed_len)
    }

    #[inline(always)]
    fn put(&self, room: &mut SpanMut<'_>) {
        self.is_some().put(room);
        if let Some(value) = self {
            value.put(room);
        }
    }

    #[inline(always)]
    fn get(data: &mut Span<'_>) -> Option<Self> {
        match bool::get(data)? {
            true => T::get(data).map(Some),
            false => Some(None),
        }
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    #[inline(always)]
    fn packed_len(&self) -> usize {
        self.0.packed_len() + self.1.packed_len()
    }

    #[inline(always)]
    fn put(&self, room: &mut SpanMut<'_>) {
        self.0.put(room);
        self.1.put(room);
    }

    #[inline(always)]
    fn get(data: &mut Span<'_>) -> Option<Self> {
        Some((A::get(data)?, B::get(data)?))
    }
}

/// Defines structs whose packed form is their fields, in order.
#[macro_export]
macro_rules! records {
    ($(
        $(#[$meta:meta])* $vis:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
        }
    )*) => {$(
        $(#[$meta])* $vis struct $name { $($(#[$field_meta])* $field_vis $field: $type),* }

        impl $crate::codec::Field for $name {
            #[inline(always)]
            fn packed_len(&self) -> usize {
                0 $(+ $crate::codec::Field::packed_len(&self.$field))*
            }

            #[inline(always)]
            fn put(&self, room: &mut $crate::span::SpanMut<'_>) {
                $($crate::codec::Field::put(&self.$field, room);)*
            }

            #[inline(always)]
            fn get(data: &mut $crate::span::Span<'_>) -> Option<Self> {
                Some(Self { $($field: $crate::codec::Field::get(data)?),* })
            }
        }
    )*};
}

/// An enum of messages, whose kind may travel apart from their fields.
pub trait Message: Sized {
    /// The number of its variant.
    fn kind(&self) -> u8;

    /// The length of its packed fields.
    fn fields_len(&self) -> usize;

    /// Writes its fields, and moves `room` past them.
    fn put_fields(&self, room: &mut SpanMut<'_>);

    /// Reads the fields of that kind, and moves `data` past them.
    fn get_fields(kind: u8, data: &mut Span<'_>) -> Option<Self>;
}

/// Defines an enum of [`Message`]s. As a [`Field`], it is the kind and then the fields.
#[macro_export]
macro_rules! messages {
    ($(#[$meta:meta])* $vis:vis enum $enum:ident {$(
        $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? } = $kind:tt,
    )*}) => {
        $(#[$meta])* $vis enum $enum { $($(#[$doc])* $name { $($(#[$field_doc])* $field: $type),* }),* }

        impl $crate::codec::Message for $enum {
            #[inline(always)]
            fn kind(&self) -> u8 {
                match self { $(Self::$name { .. } => $kind),* }
            }

            #[inline(always)]
            fn fields_len(&self) -> usize {
                match self {
                    $(Self::$name { $($field),* } => 0 $(+ $crate::codec::Field::packed_len($field))*),*
                }
            }

            #[inline(always)]
            fn put_fields(&self, room: &mut $crate::span::SpanMut<'_>) {
                match self {
                    $(Self::$name { $($field),* } => { $($crate::codec::Field::put($field, room);)* })*
                }
            }

            #[inline(always)]
            fn get_fields(kind: u8, data: &mut $crate::span::Span<'_>) -> Option<Self> {
                match kind {
                    $($kind => Some(Self::$name { $($field: $crate::codec::Field::get(data)?),* }),)*
                    _ => None,
                }
            }
        }

        impl $crate::codec::Field for $enum {
            #[inline(always)]
            fn packed_len(&self) -> usize {
                1 + $crate::codec::Message::fields_len(self)
            }

            #[inline(always)]
            fn put(&self, room: &mut $crate::span::SpanMut<'_>) {
                room.push([$crate::codec::Message::kind(self)]);
                $crate::codec::Message::put_fields(self, room);
            }

            #[inline(always)]
            fn get(data: &mut $crate::span::Span<'_>) -> Option<Self> {
                let [kind] = data.pop()?;
                $crate::codec::Message::get_fields(kind, data)
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    records! {
        #[derive(Debug, PartialEq)]
        struct Range { start: u16, len: Option<usize> }
    }

    messages! {
        #[derive(Debug, PartialEq)]
        enum Sample {
            Empty {} = 1,
            Full { range: Range, is_last: bool } = 7,
        }
    }

    #[test]
    fn fields_are_little_endian_and_unpadded_and_a_cut_or_a_bad_byte_is_refused() {
        let range = Range {
            start: 0x0102,
            len: Some(3),
        };
        let sample = Sample::Full {
            range,
            is_last: true,
        };
        let bytes = sample.to_bytes();
        assert_eq!(bytes, [7, 2, 1, 1, 3, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!(Sample::take(&mut &bytes[..]), Some(sample));
        assert!((0..bytes.len()).all(|len| Sample::take(&mut &bytes[..len]).is_none()));
        for at in [0, 3, 12] {
            let mut damaged = bytes.clone();
            damaged[at] = 2;
            assert_eq!(Sample::take(&mut &damaged[..]), None);
        }
    }
}
