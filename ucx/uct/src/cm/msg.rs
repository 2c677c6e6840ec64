//! The CM's messages. `docs/wire-format.md` specifies them.

use std::io;

use ucx_ucs::codec::Field;
use ucx_ucs::{packed_as, records};

use crate::address::{Address, WIRE_VERSION};

/// The most private data that an application of `uct.h` can send.
pub const MAX_PRIVATE_DATA: usize = 2064;
/// The length of a device address, which precedes that data.
pub const DEVICE_ADDRESS_LEN: usize = 17;
/// UCP's longest: the pair's number, a client id and an address.
const MAX_UCP_DATA: usize = 17 + Address::MAX_PACKED_LEN;

const MAGIC: [u8; 3] = *b"UXR";
const HEADER_LEN: usize = 8;
/// No release speaks this version, so a listener always answers it, with a rejection.
pub(super) const NO_WIRE_VERSION: u8 = 0;

const _: () = assert!(HEADER_LEN + MAX_UCP_DATA <= ucx_module::cm::MAX_MSG_LEN);

/// Whose private data the messages carry. Both sides must use the same API.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum Api {
    Ucp = b'L',
    Uct = b'C',
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Request = 1,
    Accept = 2,
    Reject = 3,
    Notify = 4,
    /// From a forked child to its parent's listener, with the token of a request.
    RelayedReject = 5,
}

packed_as!(Kind as u8, |kind| kind as u8, |byte| {
    let all = [
        Self::Request,
        Self::Accept,
        Self::Reject,
        Self::Notify,
        Self::RelayedReject,
    ];
    all.into_iter().find(|&kind| kind as u8 == byte)
});

records! {
    struct Header { magic: [u8; 3], api: u8, wire_version: u8, kind: Kind, len: u16 }
}

#[derive(Debug, PartialEq)]
pub(super) struct CmMsg {
    pub(super) kind: Kind,
    pub(super) data: Vec<u8>,
}

/// The result of parsing the start of a message.
#[derive(Debug, PartialEq)]
pub(super) enum Parsed {
    Whole(CmMsg),
    /// At least this many more bytes belong to it.
    Needs(usize),
}

/// Why bytes are no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Malformed {
    #[error(
        "it does not speak ucx-rs's protocol; upstream UCX has another, so load ucx-rs in every process of the job"
    )]
    Foreign,
    #[error("one side uses ucp.h and the other uct.h; use the same API on both sides")]
    OtherApi,
    #[error(
        "it speaks wire version {0} and this library {WIRE_VERSION}; use one release on both sides"
    )]
    WireVersion(u8),
    #[error("what it sent is damaged")]
    Damaged,
}

impl From<Malformed> for io::Error {
    fn from(why: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, why)
    }
}

impl Api {
    pub(super) fn pack(self, kind: Kind, data: &[u8]) -> Vec<u8> {
        let header = Header {
            magic: MAGIC,
            api: self as u8,
            wire_version: WIRE_VERSION,
            kind,
            len: data.len() as u16,
        };
        [&header.to_bytes(), data].concat()
    }

    /// What a client sends to learn only whether a listener is one of ours.
    pub(super) fn identification(self) -> Vec<u8> {
        [&MAGIC[..], &[self as u8, NO_WIRE_VERSION]].concat()
    }

    /// Refuses a message at its first wrong byte, and an oversized one before its data.
    pub(super) fn parse(self, mut bytes: &[u8]) -> Result<Parsed, Malformed> {
        let is_api = |byte| byte == Self::Ucp as u8 || byte == Self::Uct as u8;
        match *bytes {
            _ if !bytes.iter().zip(MAGIC).all(|(&got, wanted)| got == wanted) => {
                return Err(Malformed::Foreign);
            }
            [_, _, _, api, ..] if !is_api(api) => return Err(Malformed::Foreign),
            [_, _, _, api, ..] if api != self as u8 => return Err(Malformed::OtherApi),
            [_, _, _, _, version, ..] if version != WIRE_VERSION => {
                return Err(Malformed::WireVersion(version));
            }
            _ if bytes.len() < HEADER_LEN => return Ok(Parsed::Needs(HEADER_LEN - bytes.len())),
            _ => {}
        }
        let Header { kind, len, .. } = Header::take(&mut bytes).ok_or(Malformed::Damaged)?;
        let allowed = match (self, kind) {
            (_, Kind::Reject) | (Self::Uct, Kind::Notify) => 0..=0,
            (_, Kind::RelayedReject) => 8..=8,
            (Self::Uct, _) => DEVICE_ADDRESS_LEN..=DEVICE_ADDRESS_LEN + MAX_PRIVATE_DATA,
            (Self::Ucp, _) => 0..=MAX_UCP_DATA,
        };
        let len = Some(usize::from(len)).filter(|len| allowed.contains(len));
        match len.and_then(|len| len.checked_sub(bytes.len())) {
            None => Err(Malformed::Damaged),
            Some(0) => Ok(Parsed::Whole(CmMsg {
                kind,
                data: bytes.to_vec(),
            })),
            Some(missing) => Ok(Parsed::Needs(missing)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_read_to_its_end_and_no_further() {
        let kinds = [Kind::Request, Kind::Accept, Kind::Reject, Kind::Notify];
        for (kind, len) in kinds.into_iter().zip([100, 17, 0, 1]) {
            let data = vec![7; len];
            let packed = Api::Ucp.pack(kind, &data);
            for len in 0..packed.len() {
                let allowed = 1..=packed.len() - len;
                let parsed = Api::Ucp.parse(&packed[..len]);
                assert!(matches!(parsed, Ok(Parsed::Needs(more)) if allowed.contains(&more)));
            }
            let whole = Parsed::Whole(CmMsg { kind, data });
            assert_eq!(Api::Ucp.parse(&packed), Ok(whole));
        }
    }

    #[test]
    fn other_protocols_are_told_apart_early() {
        assert_eq!(Api::Ucp.parse(b"G"), Err(Malformed::Foreign));
        assert_eq!(Api::Ucp.parse(b"UXRG"), Err(Malformed::Foreign));
        assert_eq!(Api::Ucp.parse(b"UXRC"), Err(Malformed::OtherApi));
        assert_eq!(Api::Uct.parse(b"UXRL"), Err(Malformed::OtherApi));
        assert_eq!(
            Api::Ucp.parse(b"UXRL\x63"),
            Err(Malformed::WireVersion(0x63))
        );
    }

    #[test]
    fn a_length_out_of_range_is_refused_before_the_data() {
        let parse =
            |api: Api, len| api.parse(&api.pack(Kind::Request, &vec![0; len])[..HEADER_LEN]);
        assert_eq!(parse(Api::Uct, 17 + 2064), Ok(Parsed::Needs(17 + 2064)));
        for (api, len) in [(Api::Uct, 16), (Api::Uct, 17 + 2065), (Api::Ucp, 0xffff)] {
            assert_eq!(parse(api, len), Err(Malformed::Damaged));
        }
    }
}
