//! Message buffers, which the library reads and writes behind the compiler's back.

use std::cell::Cell;
use std::ffi::c_void;

use anyhow::{Context, Result};
use ucx_abi::{UCP_DATATYPE_IOV, UCP_OP_ATTR_FIELD_DATATYPE, ucp_dt_iov_t, ucp_request_param_t};

use crate::options::{Layout, Pieces};

const ALIGNMENT: usize = 4096;

pub struct Buffer {
    storage: Vec<Cell<u8>>,
    start: usize,
    /// Empty for the contiguous layout.
    iov: Vec<ucp_dt_iov_t>,
    param: ucp_request_param_t,
}

impl Buffer {
    /// A page-aligned buffer of zeroes, with every page touched.
    pub fn new(pieces: &Pieces, layout: Layout) -> Result<Self> {
        let size: usize = pieces.0.iter().sum();
        let mut storage = Vec::<Cell<u8>>::new();
        storage
            .try_reserve_exact(size + ALIGNMENT)
            .with_context(|| format!("cannot allocate a message of {size} bytes"))?;
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        storage.resize(start + size, Cell::new(0));

        let mut iov = Vec::new();
        let mut param = ucp_request_param_t::default();
        if layout == Layout::Iov {
            let mut buffer: *mut c_void = storage[start..].as_ptr().cast_mut().cast();
            for &length in &pieces.0 {
                iov.push(ucp_dt_iov_t { buffer, length });
                buffer = buffer.wrapping_byte_add(length);
            }
            param.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
            param.datatype = UCP_DATATYPE_IOV;
        }
        Ok(Self {
            storage,
            start,
            iov,
            param,
        })
    }

    fn bytes(&self) -> &[Cell<u8>] {
        &self.storage[self.start..]
    }

    pub fn fill_with_pattern(&self) {
        self.bytes()
            .iter()
            .zip(pattern())
            .for_each(|(byte, value)| byte.set(value));
    }

    pub fn holds_pattern(&self) -> bool {
        self.bytes()
            .iter()
            .zip(pattern())
            .all(|(byte, value)| byte.get() == value)
    }

    /// The `buffer`, `count` and `param` arguments of a send or a receive.
    pub fn arguments(&self) -> (*mut c_void, usize, &ucp_request_param_t) {
        let (buffer, count) = if self.iov.is_empty() {
            (self.bytes().as_ptr().cast(), self.bytes().len())
        } else {
            (self.iov.as_ptr().cast::<c_void>(), self.iov.len())
        };
        (buffer.cast_mut(), count, &self.param)
    }
}

/// Never zero, and with a prime period, so that missing or shifted fragments show.
fn pattern() -> impl Iterator<Item = u8> {
    (1..=251).cycle()
}
