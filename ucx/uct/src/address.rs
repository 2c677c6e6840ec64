//! A worker's address and its packed form, which `docs/wire-format.md` specifies.

#![forbid(unsafe_code)]

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ucx_module::transport::IfaceAddress;
use ucx_ucs::codec::Field;
use ucx_ucs::packed::{self, CHECKSUM_LEN, LENGTH_LEN};
use ucx_ucs::{packed_as, records};

/// The version of everything that passes between processes. Peers must agree on it exactly.
pub const WIRE_VERSION: u8 = 3;

const MAGIC: [u8; 4] = *b"UXRA";
/// The version of the packed form. Later releases keep reading this one.
const FORMAT: u8 = 1;
const FIXED_LEN: usize = Address::PREFIX_LEN + 42;

const MAX_HOST_NAME: usize = 64;

const FLAG_CAN_SLEEP: u8 = 1;

const SECTION_PADDING: u8 = 0;
const SECTION_SHM: u8 = 1;
const SECTION_TCP4: u8 = 2;
const SECTION_TCP6: u8 = 3;
const SECTION_RDMA: u8 = 4;
const SECTION_PROCESS: u8 = 5;
const SECTION_SYSV: u8 = 6;

/// The random, public name of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorkerId(pub u64);

packed_as!(WorkerId as u64, |id| id.0, |id| Some(Self(id)));

impl WorkerId {
    /// Stands for a worker that has not said who it is.
    pub const UNKNOWN: Self = Self(0);
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What a peer must show to connect. It travels only in addresses and hellos.
#[derive(Clone, Copy)]
pub(crate) struct Secret(pub(crate) [u8; 16]);

packed_as!(Secret as [u8; 16], |it| it.0, |bytes| Some(Self(bytes)));

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        // One wide comparison, whose time does not tell where the difference is.
        u128::from_le_bytes(self.0) ^ u128::from_le_bytes(other.0) == 0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

records! {
    /// Where a worker runs. A part that could not be read is 0.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Locality {
        pub(crate) kernel: u64,
        pub(crate) network_namespace: u64,
    }

    /// Where a worker's System V memory is.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct SysvAddress {
        pub(crate) ipc_namespace: u64,
        pub(crate) header: u32,
    }

    /// What a packed address has between its prefix and its sections.
    struct Fixed { wire_version: u8, flags: u8, id: WorkerId, secret: Secret, locality: Locality }
}

fn may_agree(a: u64, b: u64) -> bool {
    a == b || a == 0 || b == 0
}

impl Locality {
    pub(crate) fn may_share_kernel(self, other: Self) -> bool {
        may_agree(self.kernel, other.kernel)
    }

    /// Whether both may see the same loopback device and abstract sockets.
    pub(crate) fn may_equal(self, other: Self) -> bool {
        self.may_share_kernel(other) && may_agree(self.network_namespace, other.network_namespace)
    }
}

impl SysvAddress {
    pub(crate) fn may_share_namespace(self, other: Self) -> bool {
        may_agree(self.ipc_namespace, other.ipc_namespace)
    }
}

/// Who a worker is, whatever the transport.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) id: WorkerId,
    pub(crate) secret: Secret,
    pub(crate) locality: Locality,
    /// The worker may block in its poller, so peers have to wake it.
    pub(crate) can_sleep: bool,
}

/// A process as people know it, for the log.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProcessName {
    pub(crate) host: Box<str>,
    /// 0 if it is unknown.
    pub(crate) pid: u32,
}

/// Everything needed to reach a worker.
#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub(crate) identity: Identity,
    pub(crate) wire_version: u8,
    /// It listens for shared memory that is passed as a descriptor.
    pub(crate) shm: bool,
    pub(crate) sysv: Option<SysvAddress>,
    pub(crate) tcp: Vec<SocketAddr>,
    pub(crate) rdma: Option<Box<IfaceAddress>>,
    pub(crate) process: Option<ProcessName>,
}

/// Why bytes were refused as an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    /// Another library made them, or they are no address at all.
    #[error(
        "it was not made by ucx-rs; upstream UCX has another wire format, so load ucx-rs in every process of the job"
    )]
    Foreign,
    /// A later release made them.
    #[error(
        "it has format {0}, from a later release; use one release of ucx-rs in every process of the job"
    )]
    Format(u8),
    /// The address is sound, but its worker speaks another protocol.
    #[error(
        "its worker speaks wire version {0} and this one {WIRE_VERSION}; use one release of ucx-rs in every process of the job"
    )]
    WireVersion(u8),
    /// They were cut or changed on the way.
    #[error("it is damaged; pass on every byte of the length that the worker reported")]
    Damaged,
}

impl Address {
    /// How many bytes [`packed_len`](Self::packed_len) needs.
    pub const PREFIX_LEN: usize = 8;
    pub(crate) const MAX_PACKED_LEN: usize = 4096;

    /// The worker's name.
    pub fn worker(&self) -> WorkerId {
        self.identity.id
    }

    /// The worker's [`host_id`](crate::module::host_id).
    pub fn host(&self) -> u64 {
        self.identity.locality.kernel
    }

    /// The name of its host and its process id there, if it has given them.
    pub fn process(&self) -> Option<(&str, u32)> {
        self.process.as_ref().map(|it| (&*it.host, it.pid))
    }

    /// The same address without the transports that stay within the host.
    #[must_use]
    pub fn network_only(&self) -> Self {
        Self {
            shm: false,
            sysv: None,
            ..self.clone()
        }
    }

    /// The transports that the address offers, for messages.
    pub fn offers(&self) -> String {
        let shm = (self.shm || self.sysv.is_some()).then(|| "shared memory".to_owned());
        let tcp = self.tcp.iter().map(|address| format!("tcp {address}"));
        let rdma = self.rdma.as_ref().map(|_| "RDMA".to_owned());
        let offers: Vec<_> = shm.into_iter().chain(rdma).chain(tcp).collect();
        if offers.is_empty() {
            "nothing to other workers".to_owned()
        } else {
            offers.join(", ")
        }
    }

    /// Checks that this library can talk to the worker.
    pub fn check_wire_version(&self) -> Result<(), AddressError> {
        match self.wire_version {
            WIRE_VERSION => Ok(()),
            other => Err(AddressError::WireVersion(other)),
        }
    }

    /// The packed form.
    pub fn pack(&self) -> Vec<u8> {
        self.pack_padded(0)
    }

    /// The same, filled up to `len` bytes if that takes from 2 to 257 more.
    pub(crate) fn pack_padded(&self, len: usize) -> Vec<u8> {
        let fixed = Fixed {
            wire_version: self.wire_version,
            flags: if self.identity.can_sleep {
                FLAG_CAN_SLEEP
            } else {
                0
            },
            id: self.identity.id,
            secret: self.identity.secret,
            locality: self.identity.locality,
        };
        let mut out = ((MAGIC, FORMAT), ([0; LENGTH_LEN], fixed)).to_bytes();
        let mut section =
            |kind, contents: &[u8]| packed::push_raw_section(&mut out, kind, contents);
        if self.shm {
            section(SECTION_SHM, &[]);
        }
        if let Some(sysv) = self.sysv {
            section(SECTION_SYSV, &sysv.to_bytes());
        }
        for address in &self.tcp {
            match address.ip() {
                IpAddr::V4(ip) => section(SECTION_TCP4, &(ip.octets(), address.port()).to_bytes()),
                IpAddr::V6(ip) => section(SECTION_TCP6, &(ip.octets(), address.port()).to_bytes()),
            }
        }
        if let Some(iface) = &self.rdma {
            section(SECTION_RDMA, iface.bytes());
        }
        if let Some(ProcessName { host, pid }) = &self.process {
            let host = &host.as_bytes()[..host.len().min(MAX_HOST_NAME)];
            section(SECTION_PROCESS, &[&pid.to_bytes(), host].concat());
        }
        if let Some(spare @ ..=255) = len.checked_sub(out.len() + 2 + CHECKSUM_LEN) {
            packed::push_raw_section(&mut out, SECTION_PADDING, &vec![0; spare]);
        }
        packed::seal(&mut out, Self::PREFIX_LEN - LENGTH_LEN);
        out
    }

    /// The length of the packed address that starts with `prefix`. The C API passes none.
    pub fn packed_len(prefix: [u8; Self::PREFIX_LEN]) -> Result<usize, AddressError> {
        let [magic @ .., format, guard, low, high] = prefix;
        if magic != MAGIC {
            Err(AddressError::Foreign)
        } else if format != FORMAT {
            Err(AddressError::Format(format))
        } else {
            packed::length([guard, low, high])
                .filter(|len| (FIXED_LEN + CHECKSUM_LEN..=Self::MAX_PACKED_LEN).contains(len))
                .ok_or(AddressError::Damaged)
        }
    }

    /// Reads the packed form.
    pub fn unpack(bytes: &[u8]) -> Result<Self, AddressError> {
        let len = Self::packed_len(*bytes.first_chunk().ok_or(AddressError::Damaged)?)?;
        bytes
            .get(..len)
            .and_then(packed::verified)
            .and_then(|body| Self::unpack_fields(&body[Self::PREFIX_LEN..]))
            .ok_or(AddressError::Damaged)
    }

    fn unpack_fields(mut rest: &[u8]) -> Option<Self> {
        let fixed = Fixed::take(&mut rest)?;
        let identity = Identity {
            id: fixed.id,
            secret: fixed.secret,
            locality: fixed.locality,
            can_sleep: fixed.flags & FLAG_CAN_SLEEP != 0,
        };
        let mut address = Self {
            identity,
            wire_version: fixed.wire_version,
            shm: false,
            sysv: None,
            tcp: Vec::new(),
            rdma: None,
            process: None,
        };
        while !rest.is_empty() {
            let (section, mut body) = packed::pop_section(&mut rest)?;
            let body = &mut body;
            match section {
                SECTION_SHM => address.shm = true,
                SECTION_SYSV => address.sysv = Some(Field::take(body)?),
                SECTION_TCP4 => address.tcp.push(<([u8; 4], u16)>::take(body)?.into()),
                SECTION_TCP6 => address.tcp.push(<([u8; 16], u16)>::take(body)?.into()),
                SECTION_RDMA => address.rdma = Some(Box::new(IfaceAddress::new(body))),
                SECTION_PROCESS => {
                    let pid = u32::take(body)?;
                    let host = String::from_utf8_lossy(body).into();
                    address.process = Some(ProcessName { host, pid });
                }
                // Padding, or a transport that this release lacks.
                _ => {}
            }
        }
        Some(address)
    }
}

#[cfg(test)]
impl Address {
    pub(crate) fn sample() -> Self {
        Self {
            identity: Identity {
                id: WorkerId(0x0123_4567_89ab_cdef),
                secret: Secret(*b"sixteen byte key"),
                locality: Locality {
                    kernel: 7,
                    network_namespace: 4_026_531_840,
                },
                can_sleep: true,
            },
            wire_version: 1,
            shm: true,
            sysv: None,
            tcp: vec![
                "192.0.2.1:4000".parse().unwrap(),
                "[2001:db8::1]:4001".parse().unwrap(),
            ],
            rdma: None,
            process: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `sample()` in format 1. Every later release must read these bytes.
    const STORED: &str = "\
        5558524101ab54000101efcdab89674523017369787465656e2062797465206b65790700000000000000\
        000000f00000000001000206c0000201a00f031220010db8000000000000000000000001a10fa4c8f5cf";

    #[test]
    fn the_stored_sample_opens_and_is_packed_alike() {
        let byte = |at| u8::from_str_radix(&STORED[at..at + 2], 16).unwrap();
        let stored: Vec<u8> = (0..STORED.len()).step_by(2).map(byte).collect();
        assert_eq!(Address::unpack(&stored), Ok(Address::sample()));
        assert_eq!(Address::sample().pack(), stored);
    }

    #[test]
    fn packing_loses_nothing() {
        let with_rdma = Address {
            rdma: Some(Box::new(IfaceAddress::new(b"opaque"))),
            process: Some(ProcessName {
                host: "node7".into(),
                pid: 42,
            }),
            ..Address::sample()
        };
        for address in [
            with_rdma,
            Address::sample(),
            Address::sample().network_only(),
        ] {
            assert_eq!(Address::unpack(&address.pack()), Ok(address));
        }
    }

    #[test]
    fn padding_changes_only_the_length() {
        let padded = Address::sample().pack_padded(216);
        assert_eq!(padded.len(), 216);
        assert_eq!(Address::unpack(&padded), Ok(Address::sample()));
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_refused() {
        let packed = Address::sample().pack();
        for at in 0..packed.len() {
            assert!(Address::unpack(&packed[..at]).is_err());
            for bit in 0..8 {
                let mut damaged = packed.clone();
                damaged[at] ^= 1 << bit;
                assert!(Address::unpack(&damaged).is_err(), "byte {at}, bit {bit}");
            }
        }
    }

    #[test]
    fn a_damaged_length_is_noticed_before_it_is_used() {
        let mut prefix = *Address::sample().pack().first_chunk::<8>().unwrap();
        prefix[7] ^= 4;
        assert_eq!(Address::packed_len(prefix), Err(AddressError::Damaged));
    }

    #[test]
    fn other_formats_are_refused_by_name() {
        assert_eq!(Address::unpack(&[0; 64]), Err(AddressError::Foreign));
        let later = Address {
            wire_version: 9,
            ..Address::sample()
        };
        let unpacked = Address::unpack(&later.pack()).unwrap();
        assert_eq!(
            unpacked.check_wire_version(),
            Err(AddressError::WireVersion(9))
        );
    }
}
