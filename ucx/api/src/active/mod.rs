//! Active messages: a header and data for a numbered inbox, with no receive posted.

mod queue;

use std::fmt;

use ucx_abi::ucp_tag_recv_info_t as Info;
use ucx_ucp::{AmOptions, Notify, Protocol};

pub(crate) use self::queue::AmQueues;
use self::queue::{AmDesc, Payload};
use crate::request::Finish;
use crate::{
    Buffer, BufferMut, Endpoint, Error, Receive, Received, Request, Result, Single, Status,
    ThreadMode, Transfer, Worker,
};

/// Everything about an active message but its data. A plain number converts to a message for that
/// inbox, with no header.
#[derive(Clone, Copy, Debug, Default)]
pub struct Active<'a> {
    /// The number of the receiver's [`Inbox`]. Without one the message is dropped, with a warning.
    pub id: u16,
    /// Up to [`MAX_AM_HEADER`](crate::MAX_AM_HEADER) bytes, which are copied at once.
    pub header: &'a [u8],
    /// Whether the receiver gets an endpoint to answer on.
    pub wants_reply: bool,
    /// How the data travels.
    pub protocol: Protocol,
}

impl From<u16> for Active<'_> {
    fn from(id: u16) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }
}

impl<M: ThreadMode> Endpoint<M> {
    /// Sends an active message. It ends when the buffer is free.
    pub fn send_active<'a, B: Buffer>(
        &self,
        active: impl Into<Active<'a>>,
        data: B,
    ) -> Transfer<B, M> {
        let active = active.into();
        let options = AmOptions {
            handler: active.id,
            header: active.header.into(),
            wants_reply: active.wants_reply,
            protocol: active.protocol,
        };
        Request::sending(self.shared(), data, |state, source| {
            Ok(self
                .handle(state)?
                .send_active(&options, source, &Notify::default()))
        })
    }
}

impl<M: ThreadMode> Worker<M> {
    /// Starts collecting the active messages with this number. It is [`Status::AlreadyExists`] if
    /// another inbox does.
    pub fn inbox(&self, id: u16) -> Result<Inbox<M>> {
        M::with(&self.0, |state| queue::open(state, id))?;
        Ok(Inbox {
            worker: self.0.clone(),
            id,
        })
    }
}

/// The active messages with one number, in the order of arrival. Dropping it discards them.
pub struct Inbox<M: ThreadMode = Single> {
    worker: M::Shared,
    id: u16,
}

impl<M: ThreadMode> Inbox<M> {
    /// The next message, if one has arrived. This does not progress the worker.
    pub fn try_take(&self) -> Option<ActiveMessage<M>> {
        let desc = M::with(&self.worker, |state| queue::next(state, self.id));
        desc.map(|desc| self.wrap(desc))
    }

    /// Progresses until there is a message.
    pub fn take(&self) -> ActiveMessage<M> {
        self.wrap(M::wait_for(&self.worker, |state| {
            queue::next(state, self.id)
        }))
    }

    fn wrap(&self, desc: AmDesc) -> ActiveMessage<M> {
        ActiveMessage {
            worker: self.worker.clone(),
            desc,
        }
    }
}

impl<M: ThreadMode> Drop for Inbox<M> {
    fn drop(&mut self) {
        M::with(&self.worker, |state| queue::close(state, self.id));
    }
}

impl<M: ThreadMode> fmt::Debug for Inbox<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inbox").field(&self.id).finish()
    }
}

/// An active message that has arrived. Dropping it discards its data.
pub struct ActiveMessage<M: ThreadMode = Single> {
    worker: M::Shared,
    desc: AmDesc,
}

impl<M: ThreadMode> ActiveMessage<M> {
    /// The sender's header.
    pub fn header(&self) -> &[u8] {
        &self.desc.header
    }

    /// The length of the data in bytes.
    pub fn data_len(&self) -> usize {
        self.desc.len
    }

    /// The data, unless it waits at the sender for a [`receive`](Self::receive).
    pub fn data(&self) -> Option<&[u8]> {
        match &self.desc.payload {
            Payload::Eager(data) => Some(data),
            Payload::Rndv(_) => None,
        }
    }

    /// The reply endpoint, if the sender asked for a reply. It is the partner of the sender's
    /// endpoint, which this worker may have made itself, so dropping it closes nothing.
    pub fn reply_endpoint(&self) -> Option<Endpoint<M>> {
        let handle = self.desc.reply?;
        Some(Endpoint::new(&self.worker, handle, false))
    }

    /// Receives the data into `buffer`, wherever it is now.
    pub fn receive<B: BufferMut>(self, buffer: B) -> Receive<B, M> {
        self.fill(buffer, Received::new)
    }

    /// Receives the data into a new vector. The sender chooses its length.
    pub fn into_data(mut self) -> Transfer<Vec<u8>, M> {
        let finish = |data, _| data;
        if let Payload::Eager(data) = &mut self.desc.payload {
            return Request::ended(std::mem::take(data), Ok(Info::default()), finish);
        }
        let mut data = Vec::new();
        if data.try_reserve_exact(self.desc.len).is_err() {
            return Request::ended(data, Err(Status::NoMemory.into()), finish);
        }
        data.resize(self.desc.len, 0);
        self.fill(data, finish)
    }

    fn fill<T, B: BufferMut>(mut self, mut buffer: B, finish: Finish<T, B>) -> Request<T, B, M> {
        let rndv = match &self.desc.payload {
            Payload::Rndv(rndv) => *rndv,
            Payload::Eager(data) => {
                let result = scatter(data, &mut buffer);
                return Request::ended(buffer, result, finish);
            }
        };
        Request::filling(&self.worker, buffer, finish, |state, spans| {
            let sink = spans.sink()?;
            self.desc.payload = Payload::Eager(Vec::new());
            Ok(state
                .worker
                .receive_active(rndv.get(state), sink, &Notify::default()))
        })
    }
}

fn scatter(data: &[u8], buffer: &mut impl BufferMut) -> Result<Info> {
    let mut rest = data;
    for piece in buffer.pieces_mut() {
        let (now, later) = rest.split_at(rest.len().min(piece.len()));
        piece[..now.len()].copy_from_slice(now);
        rest = later;
    }
    match rest {
        [] => Ok(Info {
            sender_tag: 0,
            length: data.len(),
        }),
        _ => Err(Error::Truncated { len: data.len() }),
    }
}

impl<M: ThreadMode> Drop for ActiveMessage<M> {
    fn drop(&mut self) {
        if let Payload::Rndv(rndv) = self.desc.payload {
            M::with(&self.worker, |state| Payload::Rndv(rndv).discard(state));
        }
    }
}

impl<M: ThreadMode> fmt::Debug for ActiveMessage<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActiveMessage")
            .field("header", &self.header())
            .field("data_len", &self.data_len())
            .finish()
    }
}
