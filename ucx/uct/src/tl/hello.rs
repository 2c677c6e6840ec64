//! The first bytes on any connection, with which each side says who it is.

use ucx_ucs::codec::Field;
use ucx_ucs::records;

use crate::address::{Identity, Secret, WIRE_VERSION, WorkerId};

const MAGIC: [u8; 4] = *b"UXRG";
const FLAG_CAN_SLEEP: u8 = 1;
const FLAG_RAIL: u8 = 2;

records! {
    /// The active side sends one with the passive side's secret, and the reply has none.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) struct Hello {
        magic: [u8; 4],
        wire_version: u8,
        flags: u8,
        pub(crate) from: WorkerId,
        pub(crate) to: WorkerId,
        secret: Secret,
    }
}

impl Hello {
    pub(crate) const LEN: usize = 38;

    pub(crate) fn request(from: &Identity, to: &Identity) -> Self {
        Self {
            secret: to.secret,
            ..Self::reply(from, to.id)
        }
    }

    pub(crate) fn reply(from: &Identity, to: WorkerId) -> Self {
        Self {
            magic: MAGIC,
            wire_version: WIRE_VERSION,
            flags: if from.can_sleep { FLAG_CAN_SLEEP } else { 0 },
            from: from.id,
            to,
            secret: Secret([0; 16]),
        }
    }

    /// Marks the connection as a further one, beside that which the two workers share.
    pub(crate) fn for_rail(mut self) -> Self {
        self.flags |= FLAG_RAIL;
        self
    }

    pub(crate) fn is_rail(&self) -> bool {
        self.flags & FLAG_RAIL != 0
    }

    pub(crate) fn can_sleep(&self) -> bool {
        self.flags & FLAG_CAN_SLEEP != 0
    }

    /// Whether the sender had the address of `worker`.
    pub(crate) fn is_request_to(&self, worker: &Identity) -> bool {
        self.to == worker.id && self.secret == worker.secret
    }

    /// Whether a hello of our wire version could start with `bytes`.
    pub(crate) fn may_start_with(bytes: &[u8]) -> bool {
        let start = MAGIC.iter().chain([&WIRE_VERSION]);
        bytes.iter().zip(start).all(|(got, wanted)| got == wanted)
    }

    /// `None` if the bytes are not a hello of our wire version.
    pub(crate) fn unpack(mut bytes: &[u8]) -> Option<Self> {
        Self::may_start_with(bytes).then(|| Self::take(&mut bytes))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Locality;

    fn identity(id: u64, secret: u8) -> Identity {
        Identity {
            id: WorkerId(id),
            secret: Secret([secret; 16]),
            locality: Locality::default(),
            can_sleep: true,
        }
    }

    #[test]
    fn only_the_holder_of_the_address_is_let_in() {
        let packed = Hello::request(&identity(1, 1), &identity(2, 2)).to_bytes();
        assert_eq!(packed.len(), Hello::LEN);
        let hello = Hello::unpack(&packed).unwrap();
        assert!(hello.is_request_to(&identity(2, 2)));
        assert!(!hello.is_request_to(&identity(2, 3)));
        assert!(!hello.is_request_to(&identity(3, 2)));
    }

    #[test]
    fn text_and_other_versions_are_no_hello() {
        assert_eq!(Hello::unpack(&[b'x'; Hello::LEN]), None);
        let mut packed = Hello::reply(&identity(1, 1), WorkerId(2)).to_bytes();
        packed[4] += 1;
        assert_eq!(Hello::unpack(&packed), None);
    }
}
