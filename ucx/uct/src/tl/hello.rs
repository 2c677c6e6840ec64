//! The first bytes on any connection, with which each side says who it is.

#![forbid(unsafe_code)]

use crate::WIRE_VERSION;
use crate::address::{Identity, Secret, WorkerId, pop};

const MAGIC: [u8; 4] = *b"UXRG";

/// The caller sends one, with the callee's secret. The callee answers with one, with no secret.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Greeting {
    pub(crate) from: WorkerId,
    pub(crate) can_sleep: bool,
    /// The connection is a further one, beside that which the two workers share.
    pub(crate) is_rail: bool,
    pub(crate) to: WorkerId,
    pub(crate) secret: Secret,
}

impl Greeting {
    pub(crate) const LEN: usize = 38;

    pub(crate) fn call(from: &Identity, to: &Identity) -> Self {
        Self {
            from: from.id,
            can_sleep: from.can_sleep,
            is_rail: false,
            to: to.id,
            secret: to.secret,
        }
    }

    pub(crate) fn answer(from: &Identity, to: WorkerId) -> Self {
        Self {
            from: from.id,
            can_sleep: from.can_sleep,
            is_rail: false,
            to,
            secret: Secret([0; 16]),
        }
    }

    /// Whether the caller had the address of `callee`.
    pub(crate) fn is_call_to(&self, callee: &Identity) -> bool {
        self.to == callee.id && self.secret == callee.secret
    }

    pub(crate) fn pack(&self) -> Vec<u8> {
        let flags = [
            WIRE_VERSION,
            u8::from(self.can_sleep) | u8::from(self.is_rail) << 1,
        ];
        let (from, to) = (self.from.0.to_le_bytes(), self.to.0.to_le_bytes());
        [&MAGIC[..], &flags, &from, &to, &self.secret.0].concat()
    }

    /// Whether a greeting of our wire version could start with `bytes`.
    pub(crate) fn may_start_with(bytes: &[u8]) -> bool {
        let start = MAGIC.iter().chain([&WIRE_VERSION]);
        bytes.iter().zip(start).all(|(got, wanted)| got == wanted)
    }

    /// Nothing if the bytes are not a greeting of our wire version.
    pub(crate) fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let (MAGIC, [WIRE_VERSION, flags]) = (pop(&mut bytes)?, pop(&mut bytes)?) else {
            return None;
        };
        Some(Self {
            can_sleep: flags & 1 != 0,
            is_rail: flags & 2 != 0,
            from: WorkerId(u64::from_le_bytes(pop(&mut bytes)?)),
            to: WorkerId(u64::from_le_bytes(pop(&mut bytes)?)),
            secret: Secret(pop(&mut bytes)?),
        })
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
        let packed = Greeting::call(&identity(1, 1), &identity(2, 2)).pack();
        assert_eq!(packed.len(), Greeting::LEN);
        let call = Greeting::unpack(&packed).unwrap();
        assert!(call.is_call_to(&identity(2, 2)));
        assert!(!call.is_call_to(&identity(2, 3)));
        assert!(!call.is_call_to(&identity(3, 2)));
    }

    #[test]
    fn text_and_other_versions_are_no_greeting() {
        assert_eq!(Greeting::unpack(&[b'x'; Greeting::LEN]), None);
        let mut packed = Greeting::answer(&identity(1, 1), WorkerId(2)).pack();
        packed[4] += 1;
        assert_eq!(Greeting::unpack(&packed), None);
    }
}
