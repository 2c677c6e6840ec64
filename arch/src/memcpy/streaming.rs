//! Copies with non-temporal stores, which go to memory without first reading the destination into
//! the cache. That saves a third of the memory traffic, and costs the next reader a cache miss.

use super::Reader;
use super::lines::{BLOCK, LINE, Mover};
use crate::cpu::Caches;
use crate::memo::Memo;

/// Shorter copies never stream, so they never have to ask for the cache sizes.
const SHORTEST: usize = 256 << 10;

const ASSUMED_LAST_LEVEL: usize = 32 << 20;

/// Whether to bypass the cache.
#[inline(always)]
pub fn pays(reader: Reader, len: usize) -> bool {
    len >= SHORTEST && len >= threshold(reader)
}

fn threshold(reader: Reader) -> usize {
    static LAST_LEVEL: Memo = Memo::new();
    let last_level = LAST_LEVEL.get_or(|| {
        let reported = Caches::of_this_machine().last_level();
        reported.unwrap_or(ASSUMED_LAST_LEVEL) as u64
    }) as usize;
    match reader {
        // Source and destination no longer fit together, so the reader would miss anyway.
        Reader::ThisCore | Reader::OtherCore => last_level / 2,
        // Nothing is gained by caching, and much that is useful would be evicted.
        Reader::Nobody => last_level / 16,
    }
}

/// Moves whole lines of the destination with `Stream`, which may rely on their alignment, and the
/// ragged ends with `Ends`.
///
/// # Safety
/// As for [`super::lines::copy`], with both movers.
pub unsafe extern "C" fn copy<Ends: Mover, Stream: Mover>(
    dst: *mut u8,
    src: *const u8,
    len: usize,
) {
    let mut at = dst.addr().wrapping_neg() % LINE;
    // SAFETY: `len` is more than a line, each loop checks that its move fits, and `dst + at` stays
    // aligned to a line.
    unsafe {
        Ends::line::<0>(dst, src);
        while len - at >= BLOCK {
            Stream::block(dst.add(at), src.add(at));
            at += BLOCK;
        }
        while len - at >= LINE {
            Stream::line::<0>(dst.add(at), src.add(at));
            at += LINE;
        }
        Stream::finish();
        Ends::line::<0>(dst.add(len - LINE), src.add(len - LINE));
        Ends::finish();
    }
}
