//! Packed addresses and keys.

use ucx_ucp::{Address, RkeyDesc};
use ucx_ucs::packed::{CHECKSUM_LEN, LENGTH_LEN, seal};
use ucx_uct::iface::{Remote, UctRkey};
use ucx_uct::md::Rights;

/// The input, and the same with its length and checksum repaired, which no fuzzer would guess.
fn variants(input: &[u8], length_at: usize) -> Vec<Vec<u8>> {
    let mut variants = vec![input.to_vec()];
    if input.len() >= length_at + LENGTH_LEN + CHECKSUM_LEN {
        let mut repaired = input[..input.len() - CHECKSUM_LEN].to_vec();
        seal(&mut repaired, length_at);
        variants.push(repaired);
    }
    variants
}

pub(crate) fn check_address(input: &[u8]) {
    for bytes in variants(input, 5) {
        let Ok(address) = Address::unpack(&bytes) else {
            continue;
        };
        // The C API has only the prefix to tell how much it may read.
        let len = Address::packed_len(*bytes.first_chunk().unwrap()).unwrap();
        assert_eq!(Address::unpack(&bytes[..len]).as_ref(), Ok(&address));
        assert!(Address::unpack(&bytes[..len - 1]).is_err());
        assert!(!address.offers().is_empty());
        assert_eq!(Address::unpack(&address.pack()), Ok(address));
    }
}

#[allow(unsafe_code)]
pub(crate) fn check_key(input: &[u8]) {
    for bytes in variants(input, 4) {
        if let Ok(key) = RkeyDesc::unpack(bytes[..].into()) {
            assert_eq!(RkeyDesc::unpack(key.pack()[..].into()), Ok(key));
        }
        // SAFETY: a key of this reach touches no memory here.
        if let Ok(rkey) = &unsafe { UctRkey::unpack(crate::uct::tcp(), bytes[..].into()) } {
            let address = RkeyDesc::unpack(bytes[..].into()).unwrap().start;
            assert!(Remote { rkey, address }.window(0, Rights::NONE).is_err());
        }
    }
}
