//! When to copy with non-temporal stores, which go to memory without first reading the destination
//! into the cache. That saves a third of the memory traffic, and costs the next reader a miss.

use super::Reader;
use crate::cpu::Caches;
use crate::memo::Memo;

/// Copies up to this length never stream, so they never have to ask for the cache sizes.
const ALWAYS_CACHED: usize = 256 << 10;

const ASSUMED_LAST_LEVEL: usize = 32 << 20;

/// Whether to bypass the cache.
pub fn pays(reader: Reader, len: usize) -> bool {
    len > ALWAYS_CACHED && len > threshold(reader)
}

fn threshold(reader: Reader) -> usize {
    static LAST_LEVEL: Memo = Memo::new();
    let last_level = LAST_LEVEL.get_or(|| {
        let reported = Caches::of_this_machine().last_level();
        reported.unwrap_or(ASSUMED_LAST_LEVEL) as u64
    }) as usize;
    match reader {
        // Source and destination take over half of a cache that other cores use too, so the reader
        // would miss anyway. A reader on another core is assumed to share that cache.
        Reader::ThisCore | Reader::OtherCore => last_level / 4,
        // Nothing is gained by caching, and much that is useful would be evicted.
        Reader::Nobody => last_level / 16,
    }
}
