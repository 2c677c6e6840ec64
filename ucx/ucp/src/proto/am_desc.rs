//! The descriptor of an active message that has arrived.

use ucx_uct::LinkId;

use super::{AmEnvelope, Rts};

/// Its head starts with the application's header. With an RTS, it has no room for the data.
pub(crate) type AmDesc = ucx_uct::AmDesc<AmInfo>;

pub(crate) struct AmInfo {
    pub(crate) envelope: AmEnvelope,
    pub(crate) link: LinkId,
    pub(crate) rts: Option<Rts>,
}
