//! GPU memory that is registered with the HCAs, as dma-bufs.
//!
//! No free is hooked. A registration is used again only for the allocation with the same id, and
//! those of freed allocations are looked for in turn, since each keeps its memory from being reused.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use ucx_module::accelerator::{DmaBuf, Location};
use ucx_module::transport::UNORDERED;
use ucx_ucs::config::Config;
use ucx_ucs::rcache::Region;

use super::{Domain, Pinned, Registration, Usage, lock};
use crate::module::{self, Gpu, Kind};

const MOST_ENTRIES: usize = 256;

/// An allocation, and whose it is.
type Allocation = (Gpu, Location);

struct Entry {
    allocation: Allocation,
    usage: Usage,
    /// `None` if the allocation was refused, which is not worth asking again.
    pinned: Option<Pinned>,
}

impl Entry {
    fn covers(&self, bytes: &Range<usize>) -> bool {
        let covers = |it: &Pinned| it.pages.start <= bytes.start && bytes.end <= it.pages.end;
        self.pinned.as_ref().is_none_or(covers)
    }

    fn len(&self) -> usize {
        self.pinned.as_ref().map_or(0, |it| it.pages.len())
    }

    fn is_idle(&self) -> bool {
        (self.pinned.as_ref()).is_some_and(|it| Arc::strong_count(it) == 1)
    }

    fn is_current(&self) -> bool {
        self.allocation.0.holds(&self.allocation.1)
    }
}

#[derive(Default)]
struct Entries {
    /// The least recently used first.
    list: Vec<Entry>,
    /// Which of them was last checked.
    turn: usize,
}

pub(super) struct GpuRegistry {
    gpus: Vec<Gpu>,
    is_allowed: bool,
    most_bytes: usize,
    entries: Mutex<Entries>,
}

impl GpuRegistry {
    /// `None` if no GPU module is in use.
    pub(super) fn new(config: &Config) -> Option<Self> {
        let gpus = module::gpus(config);
        (!gpus.is_empty()).then(|| Self {
            gpus,
            is_allowed: config.ib_gpu_direct_rdma.0 != Some(false),
            most_bytes: config.rcache_limit(),
            entries: Mutex::default(),
        })
    }

    /// `None` for the host's memory.
    pub(super) fn locate(&self, address: usize) -> Option<Allocation> {
        let mut homes = self.gpus.iter().map(|&gpu| (gpu, gpu.locate(address)));
        homes.find(|(_, location)| location.kind != Kind::HOST)
    }

    pub(super) fn pin(
        &self,
        domain: &Arc<Domain>,
        allocation: Allocation,
        usage: Usage,
        bytes: Range<usize>,
    ) -> Option<Pinned> {
        if !self.is_allowed || allocation.1.kind != Kind::DEVICE {
            return None;
        }
        let list = &mut lock(&self.entries).list;
        let is_it =
            |it: &Entry| (it.allocation, it.usage) == (allocation, usage) && it.covers(&bytes);
        if let Some(index) = list.iter().rposition(is_it) {
            list[index..].rotate_left(1);
            return list.last()?.pinned.clone();
        }
        let register = |pages: &DmaBuf| {
            // The completion must not pass the data on its way to the GPU.
            let rights = usage.rights() & !UNORDERED;
            let register = || Registration::of_dmabuf(domain, pages, rights).ok();
            // The window through which HCAs see a GPU can be much smaller than its memory.
            let registration = register().or_else(|| {
                let before = list.len();
                list.retain(|it| !it.is_idle());
                (list.len() < before).then(register)?
            })?;
            Some(Arc::new(Region {
                pages: pages.start..pages.start + pages.len,
                registration,
            }))
        };
        let pinned = allocation
            .0
            .export(bytes.start, bytes.len(), register)
            .ok()
            .flatten();
        list.push(Entry {
            allocation,
            usage,
            pinned: pinned.clone(),
        });
        let mut total: usize = list.iter().map(Entry::len).sum();
        while list.len() > MOST_ENTRIES || total > self.most_bytes {
            total -= list.remove(0).len();
        }
        pinned
    }

    pub(super) fn forget(&self, pinned: &Pinned) {
        let is_it =
            |entry: &Entry| (entry.pinned.as_ref()).is_some_and(|it| Arc::ptr_eq(it, pinned));
        lock(&self.entries).list.retain(|entry| !is_it(entry));
    }

    /// Asks the driver about the next allocation, and about all if that one has been freed.
    pub(super) fn drop_stale(&self) {
        let Ok(mut entries) = self.entries.try_lock() else {
            return;
        };
        let Entries { list, turn } = &mut *entries;
        *turn = (*turn + 1).checked_rem(list.len()).unwrap_or(0);
        if list.get(*turn).is_some_and(|it| !it.is_current()) {
            list.retain(Entry::is_current);
        }
    }
}
