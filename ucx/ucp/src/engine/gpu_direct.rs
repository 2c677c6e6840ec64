//! The rendezvous of GPU memory that an RDMA adapter reads or writes by itself.
//!
//! Each side decides for its own buffer. If either cannot, the receiver pulls, as after any direct
//! read that fails, and the data goes through the host.

use ucx_ucs::Result;
use ucx_ucs::span::SpanMut;
use ucx_uct::module::MAX_COPIED;
use ucx_uct::{LinkId, Network, RemoteBuffer, ResourceKind};

use super::{EndpointKey, Engine};
use crate::datatype::{Sink, Source};
use crate::gpu::Way;

/// Whether no processor would touch the bytes of a direct read over this link.
fn is_for_an_adapter(network: &Network, link: LinkId, len: usize) -> bool {
    let route = network.describe(link).map(|(_, route)| route);
    len > MAX_COPIED
        && route.is_some_and(|it| it.kind == ResourceKind::Network && it.direct.is_some())
}

/// The room for `len` bytes, if it is on a GPU and the link's adapter may be asked to fill it.
#[cold]
pub(super) fn room_for_adapter(
    network: &Network,
    link: LinkId,
    sink: &mut Sink,
    len: usize,
) -> Option<SpanMut<'static>> {
    Some(sink.extent()?.0.take(len)).filter(|room| is_for_an_adapter(network, link, room.len()))
}

/// Ends a direct read of `len` bytes. If they are on a GPU, its kernels see them afterwards.
#[cold]
pub(super) fn publish(sink: &mut Sink, len: usize) -> Result {
    match sink.extent() {
        Some((room, Some(site))) => site.publish(room.take(len)),
        _ => Ok(()),
    }
}

/// Counts what a peer has read directly, if it was on a GPU.
#[cold]
pub(super) fn count_read(source: &mut Source, len: usize) {
    if let Some((_, Some(site))) = source.extent() {
        site.count(Way::AdapterOut, len);
    }
}

impl Engine {
    /// Nothing for a peer on this host that could borrow the data, which is faster.
    #[cold]
    pub(super) fn expose_on_gpu(
        &mut self,
        link: LinkId,
        owner: EndpointKey,
        source: &mut Source,
    ) -> Option<RemoteBuffer> {
        let (bytes, site) = source.extent()?;
        let state = self.endpoints.states.get(owner);
        let host = state.and_then(|it| Some(it.address.as_ref()?.host()));
        let can_borrow = site?
            .lending_realm()
            .is_some_and(|(_, own)| Some(own) == host);
        if can_borrow || !is_for_an_adapter(&self.network, link, bytes.len()) {
            return None;
        }
        self.network.expose(link, bytes)
    }
}
