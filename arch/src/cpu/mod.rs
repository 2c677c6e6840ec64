//! What CPU this is: its identity, its optional features and its caches.

mod caches;
mod identifier;
mod models;

pub use caches::Caches;
pub use identifier::Identifier;

use crate::backend;
use crate::memo::Memo;

/// The names of the optional features that this CPU has and the kernel lets programs use, among
/// those that the backend knows.
pub fn features() -> impl Iterator<Item = &'static str> {
    let known = backend::cpu::FEATURES.iter();
    known.filter_map(|&(bits, name)| has(bits).then_some(name))
}

/// Whether the CPU has all of these, given as the backend's feature bits.
#[inline(always)]
pub(crate) fn has(features: u64) -> bool {
    static PRESENT: Memo = Memo::new();
    PRESENT.get_or(backend::cpu::detect_features) & features == features
}
