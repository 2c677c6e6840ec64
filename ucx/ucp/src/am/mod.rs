//! Active messages: data for a handler of the receiver's, with no receive posted.

mod recv;

use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result};

pub(crate) use self::recv::{Ams, HandlerArgs};
use crate::dt::Source;
use crate::proto::select::Operation;
use crate::proto::{AmEnvelope, Done, EpId, Header, Io, Links, MAX_EAGER, Method, Outgoing, Path};
use crate::request::Completion;
use crate::rndv::Rndv;

/// The longest header of an active message.
pub const MAX_AM_HEADER: usize = 8192;

/// How the data of an active message travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// By its size.
    #[default]
    Automatic,
    /// With the header.
    Eager,
    /// When the receiver asks for it.
    Rendezvous,
}

impl Protocol {
    #[inline(always)]
    pub(crate) fn is_eager(self, path: &Path, len: usize) -> bool {
        match self {
            Self::Automatic => path.is_eager(Operation::Active, len) || len == 0,
            forced => forced == Self::Eager,
        }
    }
}

/// Everything about an active message but its data.
#[derive(Clone, Copy, Debug)]
pub struct AmOptions<'a> {
    /// The number of the receiver's handler.
    pub handler: u16,
    /// Bytes that the handler always gets at once. They are copied before the call returns.
    pub header: Span<'a>,
    /// Whether the handler gets an endpoint to answer on.
    pub wants_reply: bool,
    /// How the data travels.
    pub protocol: Protocol,
}

impl AmOptions<'_> {
    /// Checks the limits, for `len` bytes of data.
    #[inline(always)]
    pub(crate) fn check(&self, len: usize) -> Result {
        #[cold]
        fn refuse(what: &str, len: usize, limit: usize, remedy: &str) -> Result {
            tracing::error!("{what} of {len} bytes is over the limit of {limit}; send {remedy}");
            Err(Error::InvalidParam)
        }
        if self.header.len() > MAX_AM_HEADER {
            return refuse(
                "an active message header",
                self.header.len(),
                MAX_AM_HEADER,
                "the rest as data",
            );
        }
        if self.protocol == Protocol::Eager && len > MAX_EAGER {
            return refuse(
                "an eager active message",
                len,
                MAX_EAGER,
                "it by rendezvous",
            );
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn envelope(&self, reply_to: Option<EpId>) -> AmEnvelope {
        AmEnvelope {
            handler: self.handler,
            header_len: self.header.len() as u16,
            reply_to,
        }
    }
}

/// The send of an active message.
pub(crate) struct AmSend {
    envelope: AmEnvelope,
    header: Box<[u8]>,
    protocol: Protocol,
    pub(crate) source: Source,
    pub(crate) completion: Completion,
}

impl AmSend {
    pub(crate) fn new(
        options: &AmOptions<'_>,
        reply_to: Option<EpId>,
        source: Source,
        completion: Completion,
    ) -> Self {
        let mut header = Vec::new();
        options.header.append_to(&mut header);
        let (envelope, protocol) = (options.envelope(reply_to), options.protocol);
        Self {
            envelope,
            header: header.into(),
            protocol,
            source,
            completion,
        }
    }

    pub(crate) fn start(
        self,
        net: &mut dyn Links,
        path: &Path,
        rndv: &mut Rndv,
        io: &mut Io,
    ) -> Method {
        let (envelope, len) = (self.envelope, self.source.remaining());
        let is_too_long = self.protocol == Protocol::Automatic
            && (path.outgrows_ring(net, len) || path.prefers_read_of(&self.source));
        let is_eager = self.protocol.is_eager(path, len) && !is_too_long;
        let mut outgoing = if is_eager {
            Outgoing::new(
                Header::Am { envelope, len },
                self.source,
                path.ep,
                Done::Request(self.completion),
            )
        } else {
            let rts = rndv.start(net, path, None, self.source, self.completion, io);
            Outgoing::new(
                Header::AmRts { envelope, rts },
                Source::EMPTY,
                path.ep,
                Done::Nobody,
            )
        };
        outgoing.preamble = self.header;
        io.send(path.link, outgoing);
        if is_eager {
            Method::Eager
        } else {
            Method::Rendezvous
        }
    }
}
