//! Cutting a byte stream into messages and bulk data.
//!
//! A frame is a little-endian word, with the kind in its low byte and the length above that,
//! followed by that many bytes.

#![forbid(unsafe_code)]

use ucx_ucs::span::Span;

use crate::transport::{BULK_GRAIN, BULK_KIND, LinkId, MAX_MESSAGE, Receiver};

pub(crate) const HEADER: usize = 4;
pub(crate) const MAX_BULK_FRAME: usize = 8 << 20;
/// An empty frame that asks the receiver not to delay TCP's acknowledgement.
pub(crate) const ACK_REQUEST_KIND: u8 = 0xf1;

pub(crate) fn header(kind: u8, len: usize) -> [u8; HEADER] {
    ((len as u32) << 8 | u32::from(kind)).to_le_bytes()
}

/// The last word of a side that closes in order. No message has its length.
pub(crate) const GOODBYE: [u8; HEADER] = [0xff; HEADER];

/// Why nothing more can be decoded.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum End {
    Goodbye,
    /// A message claims to be longer than any can be.
    Oversized,
}

/// Where the stream stands between two reads.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    /// What is still to come of the current bulk frame.
    pub(crate) bulk_left: usize,
    pub(crate) is_ack_requested: bool,
}

impl Decoder {
    /// Delivers what is complete in `bytes`, and returns the rest, which is less than a message.
    pub(crate) fn decode<'a>(
        &mut self,
        mut bytes: &'a [u8],
        link: LinkId,
        receiver: &mut impl Receiver,
    ) -> Result<&'a [u8], End> {
        loop {
            if self.bulk_left > 0 {
                let len = if bytes.len() >= self.bulk_left {
                    self.bulk_left
                } else {
                    bytes.len() / BULK_GRAIN * BULK_GRAIN
                };
                if len == 0 {
                    return Ok(bytes);
                }
                receiver.on_bulk(link, Span::from(&bytes[..len]));
                self.bulk_left -= len;
                bytes = &bytes[len..];
                continue;
            }
            let Some((&word, body)) = bytes.split_first_chunk::<HEADER>() else {
                return Ok(bytes);
            };
            let (kind, len) = (word[0], (u32::from_le_bytes(word) >> 8) as usize);
            if kind == BULK_KIND {
                (self.bulk_left, bytes) = (len, body);
            } else if (kind, len) == (ACK_REQUEST_KIND, 0) {
                (self.is_ack_requested, bytes) = (true, body);
            } else if len > MAX_MESSAGE {
                return Err(if word == GOODBYE {
                    End::Goodbye
                } else {
                    End::Oversized
                });
            } else if let Some((message, rest)) = body.split_at_checked(len) {
                receiver.on_message(link, kind, Span::from(message));
                bytes = rest;
            } else {
                return Ok(bytes);
            }
        }
    }
}
