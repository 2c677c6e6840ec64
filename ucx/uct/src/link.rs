//! Names for links, and a table keyed by them.

use slotmap::SecondaryMap;

slotmap::new_key_type! {
    /// A link's place in its transport. It is never reused for another link.
    pub(crate) struct Slot;
}

/// The transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub(crate) enum Carrier {
    Loopback,
    Shm,
    Rdma,
    Tcp,
    Lobby,
}

impl Carrier {
    /// The best first.
    pub(crate) const ALL: [Self; 5] = [
        Self::Loopback,
        Self::Shm,
        Self::Rdma,
        Self::Tcp,
        Self::Lobby,
    ];
}

/// A link of some transport. A name that outlives its link refers to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    pub(crate) carrier: Carrier,
    pub(crate) slot: Slot,
}

impl LinkId {
    /// A name for a link that a test simulates. It counts as crossing a network.
    pub fn simulated(number: u32) -> Self {
        let slot = slotmap::KeyData::from_ffi(number.into()).into();
        Self {
            carrier: Carrier::Tcp,
            slot,
        }
    }

    /// Whether sent data can still be on this host, so that a flush has to
    /// [confirm](crate::Network::confirm) it.
    #[inline(always)]
    pub fn crosses_network(self) -> bool {
        matches!(self.carrier, Carrier::Rdma | Carrier::Tcp)
    }

    /// Whether it only stands in for a link that a client and a server have yet to agree on.
    pub fn is_provisional(self) -> bool {
        self.carrier == Carrier::Lobby
    }
}

/// A value for each link, found without hashing.
#[derive(Debug)]
pub struct LinkMap<T>([SecondaryMap<Slot, T>; Carrier::ALL.len()]);

impl<T> Default for LinkMap<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> LinkMap<T> {
    /// The link's value.
    #[inline]
    pub fn get(&self, link: LinkId) -> Option<&T> {
        self.0[link.carrier as usize].get(link.slot)
    }

    /// The link's value, for changing.
    #[inline]
    pub fn get_mut(&mut self, link: LinkId) -> Option<&mut T> {
        self.0[link.carrier as usize].get_mut(link.slot)
    }

    /// Sets the link's value.
    pub fn insert(&mut self, link: LinkId, value: T) {
        self.0[link.carrier as usize].insert(link.slot, value);
    }

    /// Takes the link's value out.
    pub fn remove(&mut self, link: LinkId) -> Option<T> {
        self.0[link.carrier as usize].remove(link.slot)
    }

    /// Every link that has a value.
    pub fn iter(&self) -> impl Iterator<Item = (LinkId, &T)> {
        Carrier::ALL.into_iter().flat_map(|carrier| {
            self.0[carrier as usize]
                .iter()
                .map(move |(slot, value)| (LinkId { carrier, slot }, value))
        })
    }
}
