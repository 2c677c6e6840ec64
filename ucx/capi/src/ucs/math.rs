//! Primes and random numbers.

use std::ffi::{c_int, c_uint};

use ucx_abi::ucs_status_t;
use ucx_ucs::Error;
use ucx_ucs::identity::random;

use crate::convert::store;
use crate::result::status;

/// One of the eight largest primes of 64 bits, in turn.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_get_prime(index: c_uint) -> u64 {
    const BELOW_THE_POWER: [u64; 8] = [59, 83, 95, 179, 189, 257, 279, 323];
    BELOW_THE_POWER[index as usize % BELOW_THE_POWER.len()].wrapping_neg()
}

/// Has nothing to do: each process has its own numbers from the start.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_rand_seed_init() {}

/// A random number from 0 to `RAND_MAX`.
#[unsafe(no_mangle)]
pub extern "C" fn ucs_rand() -> c_int {
    random() as c_int & libc::RAND_MAX
}

/// Gets a random number from `range_min` to `range_max` inclusive, which must be in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ucs_rand_range(
    range_min: c_int,
    range_max: c_int,
    rand_val: *mut c_int,
) -> ucs_status_t {
    status(|| {
        if range_min > range_max {
            return Err(Error::InvalidParam);
        }
        let offset = random() % (u64::from(range_min.abs_diff(range_max)) + 1);
        unsafe { store(rand_val, range_min.wrapping_add_unsigned(offset as c_uint)) };
        Ok(())
    })
}
