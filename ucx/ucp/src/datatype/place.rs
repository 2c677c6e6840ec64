//! Finding out whether the buffers of a send or a receive lie on a GPU.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::gpu::{Gpus, Site};

/// Data or room that may be made of the caller's buffers.
pub(crate) trait Placeable: Sized {
    type Piece: Clone;

    /// Where a buffer starts, and its length.
    fn bounds(piece: &Self::Piece) -> (*const u8, usize);

    /// The buffer, if there is just one.
    fn only(&self) -> Option<Self::Piece>;

    /// The buffers, if it is a list of them.
    fn several(&self) -> Option<&VecDeque<Self::Piece>>;

    /// The same, with the driver of `site` making every copy.
    fn through(self, site: Site, pieces: VecDeque<Self::Piece>) -> Self;

    /// Has a driver make the copies, if any buffer is on a GPU.
    #[inline(always)]
    fn placed(self, gpus: Option<&Arc<Gpus>>) -> Self {
        match gpus {
            None => self,
            Some(gpus) => on_one_of(gpus, self),
        }
    }
}

#[cold]
#[inline(never)]
fn on_one_of<P: Placeable>(gpus: &Arc<Gpus>, buffers: P) -> P {
    let locate = |piece: &P::Piece| {
        let (start, len) = P::bounds(piece);
        gpus.locate(start, len)
    };
    let found = match buffers.only() {
        Some(only) => locate(&only).map(|site| (site, [only].into())),
        None => (buffers.several())
            .and_then(|pieces| Some((pieces.iter().find_map(locate)?, pieces.clone()))),
    };
    match found {
        Some((site, pieces)) => buffers.through(site, pieces),
        None => buffers,
    }
}
