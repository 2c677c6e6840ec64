//! What a client and a server say to each other. `docs/wire-format.md` specifies it.

#![forbid(unsafe_code)]

use std::io;
use std::os::fd::AsFd;

use ucx_ucs::span::{Span, SpanMut};

use crate::WIRE_VERSION;
use crate::api::component::{DEVICE_ADDRESS_LEN, Reach};
use crate::poller::Watched;
use crate::sys::socket;

/// The most data that an application can add. A note then still fits any idle socket.
pub const MAX_PRIVATE_DATA: usize = 2064;

const MAGIC: [u8; 5] = [b'U', b'X', b'R', b'C', WIRE_VERSION];
/// The magic, the kind and the length of the application's data.
const PREFIX_LEN: usize = MAGIC.len() + 3;
const HEAD_LEN: usize = PREFIX_LEN + DEVICE_ADDRESS_LEN;

pub(super) const REQUEST: u8 = 1;
pub(super) const ACCEPT: u8 = 2;
pub(super) const REJECT: u8 = 3;
pub(super) const CONFIRM: u8 = 4;

/// What the other side has sent.
#[derive(Debug)]
pub struct Greeting {
    /// The address of its device.
    pub device_address: Vec<u8>,
    /// Its application's data.
    pub data: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Line {
    pub(super) socket: Watched,
    heard: Vec<u8>,
}

impl From<Watched> for Line {
    fn from(socket: Watched) -> Self {
        let heard = Vec::new();
        Self { socket, heard }
    }
}

impl Line {
    /// The next note and its kind, once it is whole.
    pub(super) fn listen(&mut self) -> io::Result<Option<(u8, Greeting)>> {
        loop {
            let len = whole_len(&self.heard).ok_or(io::ErrorKind::InvalidData)?;
            if self.heard.len() == len {
                let mut note = std::mem::take(&mut self.heard);
                let greeting = Greeting {
                    data: note.split_off(HEAD_LEN),
                    device_address: note.split_off(PREFIX_LEN),
                };
                return Ok(Some((note[MAGIC.len()], greeting)));
            }
            let mut more = vec![0; len - self.heard.len()];
            match socket::receive(&self.socket, more.as_mut_slice().into(), SpanMut::EMPTY)? {
                0 => return Ok(None),
                count => self.heard.extend(&more[..count]),
            }
        }
    }
}

/// The length of the note that starts so, as far as that tells. Nothing if it is no note.
fn whole_len(start: &[u8]) -> Option<usize> {
    let data_len = start
        .first_chunk::<PREFIX_LEN>()
        .map_or(0, |&[.., low, high]| u16::from_le_bytes([low, high]).into());
    let is_ours = start.iter().zip(MAGIC).all(|(&got, wanted)| got == wanted);
    (is_ours && data_len <= MAX_PRIVATE_DATA).then_some(HEAD_LEN + data_len)
}

pub(super) fn say(socket: impl AsFd, kind: u8, data: Span<'_>) -> io::Result<()> {
    let len = (data.len() as u16).to_le_bytes();
    let head = [&MAGIC[..], &[kind], &len, &Reach::Messages.device_address()].concat();
    match socket::send(socket, head[..].into(), data)? == head.len() + data.len() {
        true => Ok(()),
        false => Err(io::ErrorKind::WriteZero.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_and_an_oversized_note_are_refused_early() {
        let start = |len: u16| [&MAGIC[..], &[REQUEST], &len.to_le_bytes()].concat();
        assert_eq!(whole_len(&start(2064)), Some(HEAD_LEN + 2064));
        assert_eq!(whole_len(&start(2065)), None);
        assert_eq!(whole_len(b"UX"), Some(HEAD_LEN));
        assert_eq!(whole_len(b"G"), None);
    }
}
