//! Ids of transports and links, and a table keyed by them.

use slotmap::SecondaryMap;

slotmap::new_key_type! {
    /// A link's key in its transport. It is never reused for another link.
    pub(crate) struct Slot;
}

/// The transports, and the CM, which has the provisional links.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub(crate) enum TransportId {
    Self_,
    Shm,
    Rdma,
    Tcp,
    Cm,
}

impl TransportId {
    /// The best first.
    pub(crate) const ALL: [Self; 5] = [Self::Self_, Self::Shm, Self::Rdma, Self::Tcp, Self::Cm];

    #[inline(always)]
    pub(crate) fn link(self, slot: Slot) -> LinkId {
        LinkId { tl: self, slot }
    }
}

/// A link of some transport. An id that outlives its link refers to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    pub(crate) tl: TransportId,
    pub(crate) slot: Slot,
}

impl LinkId {
    /// An id for a link that a test simulates. It counts as crossing a network.
    pub fn simulated(number: u32) -> Self {
        let slot = slotmap::KeyData::from_ffi(number.into()).into();
        TransportId::Tcp.link(slot)
    }

    /// Whether sent data can still be on this host, so that a flush has to
    /// [confirm](crate::Transports::confirm) it.
    #[inline(always)]
    pub fn crosses_network(self) -> bool {
        matches!(self.tl, TransportId::Rdma | TransportId::Tcp)
    }

    /// Whether it only stands in for a link that a client and a server have yet to agree on.
    pub fn is_provisional(self) -> bool {
        self.tl == TransportId::Cm
    }
}

/// A value for each link, found without hashing.
#[derive(Debug)]
pub struct LinkMap<T>([SecondaryMap<Slot, T>; TransportId::ALL.len()]);

impl<T> Default for LinkMap<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> LinkMap<T> {
    /// The link's value.
    #[inline]
    pub fn get(&self, link: LinkId) -> Option<&T> {
        self.0[link.tl as usize].get(link.slot)
    }

    /// The link's value, for changing.
    #[inline]
    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut T> {
        self.0[link.tl as usize].get_mut(link.slot)
    }

    /// Sets the link's value.
    pub fn insert(&mut self, link: LinkId, value: T) {
        self.0[link.tl as usize].insert(link.slot, value);
    }

    /// Takes the link's value out.
    pub fn remove(&mut self, link: LinkId) -> Option<T> {
        self.0[link.tl as usize].remove(link.slot)
    }

    /// Every link that has a value.
    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &T)> {
        TransportId::ALL.into_iter().flat_map(|tl| {
            self.0[tl as usize]
                .iter()
                .map(move |(slot, value)| (LinkId { tl, slot }, value))
        })
    }
}
