//! The descriptors of active messages: from their arrival until the application lets go of them.

use std::ffi::c_void;

use rustc_hash::FxHashMap;
use ucx_ucs::codec::Message;
use ucx_ucs::span::Span;
use ucx_ucs::{Error, Result, memory};
use ucx_uct::{AmDescPool, LinkId, POLLED_PREFIX};

use crate::proto::{
    AmDesc, AmEnvelope, AmInfo, Event, Header, Io, MALFORMED, Receive, Rts, Violation, kind,
};
use crate::rndv::Rndv;

const NO_MEMORY: Violation = Violation(
    "there is no memory for a peer's active message; send it by rendezvous, release the data of earlier ones, or check `ulimit -v`",
);

/// What a handler sees of a message. It is good until the handler has returned.
pub(crate) struct HandlerArgs {
    pub(crate) header: *const c_void,
    pub(crate) header_len: usize,
    pub(crate) data: *mut c_void,
    pub(crate) len: usize,
    pub(crate) is_rndv: bool,
}

pub(crate) struct Ams {
    pool: AmDescPool<AmInfo>,
    /// The messages whose handlers are running, the innermost last. Each says whether its data is
    /// still to be dealt with; its header stays either way.
    in_handlers: Vec<(Box<AmDesc>, bool)>,
    /// By the address that the application knows them by.
    held: FxHashMap<usize, Box<AmDesc>>,
}

impl Ams {
    pub(crate) fn new(alignment: usize) -> Self {
        Self {
            pool: AmDescPool::new(alignment),
            in_handlers: Vec::new(),
            held: FxHashMap::default(),
        }
    }

    /// Queues a message of one cache line with no call. False if it has done nothing.
    #[inline(always)]
    pub(crate) fn try_queue(&mut self, link: LinkId, mut data: Span<'_>, io: &mut Io) -> bool {
        if data.len() > POLLED_PREFIX {
            return false;
        }
        let Some(Header::Am { envelope, len }) = Header::get_fields(kind::AM, &mut data) else {
            return false;
        };
        let header_len = usize::from(envelope.header_len);
        let (header, rest) = (data.take(header_len), data.skip(header_len));
        data.len().checked_sub(header_len) == Some(len)
            && (io.events.queue)
                .try_push(
                    #[inline(always)]
                    || {
                        let mut desc = self.pool.try_short(header, rest)?;
                        let info = &mut desc.info;
                        (info.envelope, info.link, info.rts) = (envelope, link, None);
                        Some(Event::Am(desc))
                    },
                )
                .is_some()
    }

    /// Makes a descriptor, and moves `data` past the application's header.
    #[inline(always)]
    pub(crate) fn open(
        &mut self,
        link: LinkId,
        envelope: AmEnvelope,
        (len, rts): (usize, Option<Rts>),
        data: &mut Span<'_>,
    ) -> Result<Box<AmDesc>, Violation> {
        let header = Some(data.take(envelope.header_len.into()));
        let header = header
            .filter(|it| it.len() == usize::from(envelope.header_len))
            .ok_or(MALFORMED)?;
        *data = data.skip(header.len());
        if self.held.len() >= 1024 {
            memory::admit("held active messages", self.held.len(), 256).or(Err(NO_MEMORY))?;
        }
        let (info, stored) = (
            AmInfo {
                envelope,
                link,
                rts,
            },
            rts.map_or(len, |_| 0),
        );
        let mut desc = (self.pool.get(info, header.len(), 0, stored)).or(Err(NO_MEMORY))?;
        desc.len = len;
        desc.set_header(header);
        Ok(desc)
    }

    #[inline(always)]
    pub(crate) fn enter_handler(&mut self, mut desc: Box<AmDesc>) -> HandlerArgs {
        let args = HandlerArgs {
            header: desc.head().as_ptr().cast_const().cast(),
            header_len: desc.info.envelope.header_len.into(),
            data: desc.handle(),
            len: desc.len,
            is_rndv: desc.info.rts.is_some(),
        };
        self.in_handlers.push((desc, true));
        args
    }

    /// The message of the innermost handler.
    pub(crate) fn current(&self) -> Option<&AmDesc> {
        self.in_handlers.last().map(|(desc, _)| &**desc)
    }

    /// The innermost handler has returned its verdict. With none, it holds the data.
    #[inline(always)]
    pub(crate) fn leave_handler(&mut self, verdict: Option<Result>, rndv: &mut Rndv, io: &mut Io) {
        match self.in_handlers.pop() {
            Some((desc, _)) if verdict.is_some() && desc.info.rts.is_none() => self.pool.put(desc),
            Some((desc, is_open)) => self.hold_or_decline(desc, is_open, verdict, rndv, io),
            None => {}
        }
    }

    #[inline(never)]
    fn hold_or_decline(
        &mut self,
        mut desc: Box<AmDesc>,
        is_open: bool,
        verdict: Option<Result>,
        rndv: &mut Rndv,
        io: &mut Io,
    ) {
        match (is_open, verdict, desc.info.rts) {
            (true, None, _) => return drop(self.held.insert(desc.handle().addr(), desc)),
            (true, _, Some(rts)) => rndv.decline(desc.info.link, rts.send, verdict, io),
            _ => {}
        }
        self.pool.put(desc);
    }

    /// Receives the data whose handle is `data`, or with no `receive` drops it. The handle is then spent.
    pub(crate) fn take(
        &mut self,
        data: *mut c_void,
        receive: Option<Receive>,
        rndv: &mut Rndv,
        io: &mut Io,
    ) -> Result {
        let take = |desc: &AmDesc| {
            receive
                .as_ref()
                .inspect(|it| it.completion.set_info(0, desc.len));
            match (receive, desc.info.rts) {
                (Some(receive), Some(rts)) => rndv.accept(desc.info.link, (rts, None), receive, io),
                (Some(receive), None) => receive.fill(desc.data(), &mut io.events),
                (None, Some(rts)) => rndv.decline(desc.info.link, rts.send, Some(Ok(())), io),
                (None, None) => {}
            }
        };
        let mut running = self.in_handlers.iter_mut();
        if let Some(depth) = running.position(|(desc, is_open)| *is_open && desc.handle() == data) {
            take(&self.in_handlers[depth].0);
            self.in_handlers[depth].1 = false;
        } else if let Some(desc) = self.held.remove(&data.addr()) {
            take(&desc);
            self.pool.put(desc);
        } else {
            tracing::error!("{data:p} is not the data of an active message that this worker holds");
            return Err(Error::InvalidParam);
        }
        Ok(())
    }
}
