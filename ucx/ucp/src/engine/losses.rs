//! Deciding whether a lost peer draws a warning.

use ucx_uct::{LinkId, Loss};

use super::Engine;

impl Engine {
    /// Comes before the link's operations and endpoints fail.
    #[cold]
    pub(super) fn on_loss(&mut self, link: LinkId, mut loss: Loss, was_receiving: bool) {
        let mut is_needed = was_receiving
            || self.outbox.channels.get(link).is_some_and(|channel| {
                !channel.queue.is_empty() || channel.writes > channel.flushed_writes
            });
        let mut has_parted = None;
        for state in self.endpoints.to_peer(loss.peer()) {
            *has_parted.get_or_insert(true) &= state.failure.is_some();
            is_needed |= state.params.reports_peer_failure && state.failure.is_none();
            state
                .address
                .iter()
                .for_each(|address| loss.identify(address));
        }
        // Any receive may be waiting for this peer, unless it had closed its connections.
        is_needed |= has_parted != Some(true) && !self.inbox.posted.is_empty();
        self.losses.record(loss, is_needed);
    }
}
