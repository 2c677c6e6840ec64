//! Messages that have come before their receives.

use ucx_ucs::Error;
use ucx_ucs::span::{HeapBytes, Span, SpanMut};
use ucx_uct::LinkId;

use crate::proto::{AssemblyKey, Io, Receive, Rts};
use crate::rndv::{Rndv, ats};

/// Messages up to this long need no allocation.
const INLINE: usize = 22;

/// The common kinds are kept small.
pub(super) enum UnexpectedDesc {
    Inline {
        len: u8,
        bytes: [u8; INLINE],
    },
    Copied(HeapBytes),
    /// There was no memory to keep it. Its receive reports that.
    Lost {
        len: usize,
    },
    Rare(Box<Rare>),
}

pub(super) enum Rare {
    Long {
        key: AssemblyKey,
        len: usize,
    },
    Sync {
        link: LinkId,
        send: u64,
        message: UnexpectedDesc,
    },
    Rts {
        link: LinkId,
        rts: Rts,
    },
}

impl From<Rare> for UnexpectedDesc {
    fn from(rare: Rare) -> Self {
        Self::Rare(Box::new(rare))
    }
}

impl UnexpectedDesc {
    #[inline(always)]
    pub(super) fn copy_of(data: Span<'_>) -> Self {
        if data.len() <= INLINE {
            let (len, mut bytes) = (data.len() as u8, [0; INLINE]);
            SpanMut::from(&mut bytes[..]).copy_from(data);
            return Self::Inline { len, bytes };
        }
        HeapBytes::copy_of(data).map_or(Self::Lost { len: data.len() }, Self::Copied)
    }

    /// Its bytes, if receiving it is only a copy.
    #[inline(always)]
    pub(super) fn bytes(&self) -> Option<Span<'_>> {
        match self {
            Self::Inline { len, bytes } => Some(Span::from(&bytes[..]).take(usize::from(*len))),
            Self::Copied(bytes) => Some(bytes.span()),
            Self::Lost { .. } | Self::Rare(_) => None,
        }
    }

    /// How many of its bytes are here, or on their way.
    #[inline(always)]
    pub(super) fn stored_len(&self) -> usize {
        match self {
            Self::Lost { .. } => 0,
            _ if self.is_rts() => 0,
            _ => self.len(),
        }
    }

    #[inline(always)]
    pub(super) fn is_rts(&self) -> bool {
        matches!(self, Self::Rare(rare) if matches!(**rare, Rare::Rts { .. }))
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Inline { len, .. } => usize::from(*len),
            Self::Copied(bytes) => bytes.span().len(),
            Self::Lost { len } => *len,
            Self::Rare(rare) => match &**rare {
                Rare::Long { len, .. } => *len,
                Rare::Sync { message, .. } => message.len(),
                Rare::Rts { rts, .. } => rts.len,
            },
        }
    }

    pub(super) fn is_whole(&self, io: &Io) -> bool {
        let Self::Rare(rare) = self else { return true };
        match **rare {
            Rare::Long { key, .. } => io.assemblies.is_whole(key),
            Rare::Sync { .. } => true,
            Rare::Rts { .. } => false,
        }
    }

    /// The link and the id of a send that waits for the match.
    pub(super) fn sender(&self) -> Option<(LinkId, u64)> {
        let Self::Rare(rare) = self else { return None };
        match **rare {
            Rare::Long { .. } => None,
            Rare::Sync { link, send, .. }
            | Rare::Rts {
                link,
                rts: Rts { send, .. },
            } => Some((link, send)),
        }
    }

    #[inline(always)]
    fn deliver(self, tag: u64, receive: Receive, rndv: &mut Rndv, io: &mut Io) {
        match self.bytes() {
            Some(data) => receive.fill(data, &mut io.events),
            None => self.deliver_rare(tag, receive, rndv, io),
        }
    }

    #[inline(never)]
    fn deliver_rare(self, tag: u64, receive: Receive, rndv: &mut Rndv, io: &mut Io) {
        let Self::Rare(rare) = self else {
            return receive.end(Err(Error::NoMemory), &mut io.events);
        };
        match *rare {
            Rare::Long { key, .. } => io.assemblies.deliver(key, receive, &mut io.events),
            Rare::Sync {
                link,
                send,
                message,
            } => {
                io.control(link, ats(send, Ok(())));
                message.deliver(tag, receive, rndv, io);
            }
            Rare::Rts { link, rts } => rndv.accept(link, (rts, Some(tag)), receive, io),
        }
    }
}

/// A message that a probe has taken out of matching. It has to be received on the same worker.
pub struct Message {
    pub(super) tag: u64,
    pub(super) desc: UnexpectedDesc,
}

impl Message {
    /// The sender's tag and the length.
    pub fn envelope(&self) -> (u64, usize) {
        (self.tag, self.desc.len())
    }

    #[inline(always)]
    pub(crate) fn deliver(self, receive: Receive, rndv: &mut Rndv, io: &mut Io) {
        io.remove_unexpected(self.desc.stored_len());
        receive.completion.set_info(self.tag, self.desc.len());
        self.desc.deliver(self.tag, receive, rndv, io);
    }
}
