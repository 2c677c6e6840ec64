//! What a client and a server say before their link exists. `docs/wire-format.md` specifies it.

#![forbid(unsafe_code)]

use crate::WIRE_VERSION;
use crate::address::{Address, pop};

const MAGIC: [u8; 4] = *b"UXRL";
/// The magic, the wire version, the kind and the length of the rest.
const PREFIX_LEN: usize = 8;
const MAX_BODY: usize = 17 + Address::MAX_PACKED_LEN;

const _: () = assert!(PREFIX_LEN + MAX_BODY <= ucx_module::cm::MAX_MSG_LEN);

/// One turn of the exchange.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Note {
    /// From the client, first.
    Request {
        pairing: u64,
        client_id: Option<u64>,
        client: Address,
    },
    /// From the server, with whether its settings let this socket carry data.
    Accept(Address, bool),
    Reject,
    /// From the client, last.
    Confirm(Choice),
}

/// What the client has chosen for the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Choice {
    /// The socket on which the two have met.
    Socket = 0,
    /// A link by the server's address, over shared memory or RDMA.
    Link = 1,
    /// The same, over TCP.
    TcpLink = 2,
}

/// Why bytes are no note.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error("it does not speak ucx-rs's protocol; upstream UCX has another")]
    Foreign,
    #[error(
        "it speaks wire version {0} and this library {WIRE_VERSION}; use one release on both sides"
    )]
    WireVersion(u8),
    #[error("what it sent is damaged")]
    Damaged,
}

impl Note {
    pub(crate) fn pack(&self) -> Vec<u8> {
        let (kind, body) = match self {
            Self::Request {
                pairing,
                client_id,
                client,
            } => {
                let (has_id, id) = (client_id.is_some().into(), client_id.unwrap_or(0));
                let parts = [
                    &pairing.to_le_bytes()[..],
                    &[has_id],
                    &id.to_le_bytes(),
                    &client.pack(),
                ];
                (1, parts.concat())
            }
            Self::Accept(server, may_stay) => {
                (2, [&[(*may_stay).into()], &server.pack()[..]].concat())
            }
            Self::Reject => (3, Vec::new()),
            Self::Confirm(choice) => (4, vec![*choice as u8]),
        };
        let len = (body.len() as u16).to_le_bytes();
        [&MAGIC[..], &[WIRE_VERSION, kind], &len, &body].concat()
    }

    /// How many more bytes the note that starts with `bytes` needs, as far as they tell.
    pub(crate) fn missing(bytes: &[u8]) -> Result<usize, Malformed> {
        if !bytes.iter().zip(MAGIC).all(|(&got, wanted)| got == wanted) {
            return Err(Malformed::Foreign);
        }
        let Some(&[.., version, _, low, high]) = bytes.first_chunk::<PREFIX_LEN>() else {
            return Ok(PREFIX_LEN - bytes.len());
        };
        match usize::from(u16::from_le_bytes([low, high])) {
            _ if version != WIRE_VERSION => Err(Malformed::WireVersion(version)),
            len @ ..=MAX_BODY => (PREFIX_LEN + len)
                .checked_sub(bytes.len())
                .ok_or(Malformed::Damaged),
            _ => Err(Malformed::Damaged),
        }
    }

    /// Reads a note of which nothing is [`missing`](Self::missing).
    pub(crate) fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let [.., kind, _, _] = pop::<PREFIX_LEN>(&mut bytes)?;
        Some(match (kind, bytes) {
            (1, _) => {
                let (pairing, [has_id], id) =
                    (pop(&mut bytes)?, pop(&mut bytes)?, pop(&mut bytes)?);
                Self::Request {
                    pairing: u64::from_le_bytes(pairing),
                    client_id: (has_id != 0).then_some(u64::from_le_bytes(id)),
                    client: Address::unpack(bytes).ok()?,
                }
            }
            (2, [may_stay, server @ ..]) => {
                Self::Accept(Address::unpack(server).ok()?, *may_stay != 0)
            }
            (3, []) => Self::Reject,
            (4, [0]) => Self::Confirm(Choice::Socket),
            (4, [1]) => Self::Confirm(Choice::Link),
            (4, [2]) => Self::Confirm(Choice::TcpLink),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_is_read_to_its_end_and_no_further() {
        let request = Note::Request {
            pairing: 5,
            client_id: Some(0),
            client: Address::sample(),
        };
        let confirm = Note::Confirm(Choice::TcpLink);
        for note in [
            request,
            Note::Accept(Address::sample(), true),
            Note::Reject,
            confirm,
        ] {
            let packed = note.pack();
            for len in 0..packed.len() {
                let missing = Note::missing(&packed[..len]).unwrap();
                assert!((1..=packed.len() - len).contains(&missing));
            }
            assert_eq!(Note::missing(&packed), Ok(0));
            assert_eq!(Note::unpack(&packed), Some(note));
        }
    }

    #[test]
    fn strangers_are_told_apart_early() {
        assert_eq!(Note::missing(b"G"), Err(Malformed::Foreign));
        assert_eq!(
            Note::missing(b"UXRL\x63\x03\0\0"),
            Err(Malformed::WireVersion(0x63))
        );
        let oversized = [&MAGIC[..], &[WIRE_VERSION, 1, 0xff, 0xff]].concat();
        assert_eq!(Note::missing(&oversized), Err(Malformed::Damaged));
    }
}
