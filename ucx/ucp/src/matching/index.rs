//! Tagged values in their order of arrival, with the oldest of each tag found by hashing.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slotmap::{Key, SlotMap};

use super::matches;
use crate::fifo::KEPT_CAPACITY;

slotmap::new_key_type! {
    pub(super) struct NodeKey;
}

struct Node<T> {
    tag: u64,
    value: T,
    older: NodeKey,
    newer: NodeKey,
    newer_with_tag: NodeKey,
}

#[derive(Clone, Copy, Default)]
struct Ends {
    oldest: NodeKey,
    newest: NodeKey,
}

pub(super) struct TagIndex<T> {
    nodes: SlotMap<NodeKey, Node<T>>,
    all: Ends,
    by_tag: FxHashMap<u64, Ends>,
}

impl<T> Default for TagIndex<T> {
    fn default() -> Self {
        Self {
            nodes: SlotMap::with_key(),
            all: Ends::default(),
            by_tag: FxHashMap::default(),
        }
    }
}

impl<T> TagIndex<T> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn push(&mut self, tag: u64, value: T) {
        let node = Node {
            tag,
            value,
            older: self.all.newest,
            newer: NodeKey::null(),
            newer_with_tag: NodeKey::null(),
        };
        let key = self.nodes.insert(node);
        match self
            .nodes
            .get_mut(std::mem::replace(&mut self.all.newest, key))
        {
            Some(older) => older.newer = key,
            None => self.all.oldest = key,
        }
        match self.by_tag.entry(tag) {
            Entry::Occupied(mut chain) => {
                self.nodes[std::mem::replace(&mut chain.get_mut().newest, key)].newer_with_tag = key
            }
            Entry::Vacant(chain) => drop(chain.insert(Ends {
                oldest: key,
                newest: key,
            })),
        }
    }

    /// The values with exactly this tag, the oldest first.
    pub(super) fn with_tag(&self, tag: u64) -> impl Iterator<Item = (NodeKey, &T)> {
        let oldest = self
            .by_tag
            .get(&tag)
            .map_or(NodeKey::null(), |chain| chain.oldest);
        self.walk(oldest, |node| node.newer_with_tag)
            .map(|(key, node)| (key, &node.value))
    }

    /// The oldest value whose tag equals `tag` in the bits of `mask`.
    pub(super) fn oldest_match(&self, tag: u64, mask: u64) -> Option<NodeKey> {
        if mask == u64::MAX {
            return self.by_tag.get(&tag).map(|chain| chain.oldest);
        }
        self.walk(self.all.oldest, |node| node.newer)
            .find(|(_, node)| matches(node.tag, tag, mask))
            .map(|(key, _)| key)
    }

    fn walk(
        &self,
        mut key: NodeKey,
        next: impl Fn(&Node<T>) -> NodeKey,
    ) -> impl Iterator<Item = (NodeKey, &Node<T>)> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(key)?;
            Some((std::mem::replace(&mut key, next(node)), node))
        })
    }

    pub(super) fn get(&self, key: NodeKey) -> Option<(u64, &T)> {
        self.nodes.get(key).map(|node| (node.tag, &node.value))
    }

    /// Takes constant time for the oldest value of a tag, which is the one that a match takes.
    pub(super) fn remove(&mut self, key: NodeKey) -> Option<(u64, T)> {
        let node = self.nodes.remove(key)?;
        match self.nodes.get_mut(node.older) {
            Some(older) => older.newer = node.newer,
            None => self.all.oldest = node.newer,
        }
        match self.nodes.get_mut(node.newer) {
            Some(newer) => newer.older = node.older,
            None => self.all.newest = node.older,
        }
        self.unchain(key, &node);
        if self.nodes.is_empty() && self.nodes.capacity() > KEPT_CAPACITY {
            *self = Self::default();
        }
        Some((node.tag, node.value))
    }

    fn unchain(&mut self, key: NodeKey, node: &Node<T>) {
        let Entry::Occupied(mut chain) = self.by_tag.entry(node.tag) else {
            return;
        };
        let ends = chain.get_mut();
        if ends.oldest == key && ends.newest == key {
            chain.remove();
        } else if ends.oldest == key {
            ends.oldest = node.newer_with_tag;
        } else {
            let mut before = ends.oldest;
            while self.nodes[before].newer_with_tag != key {
                before = self.nodes[before].newer_with_tag;
            }
            self.nodes[before].newer_with_tag = node.newer_with_tag;
            if ends.newest == key {
                ends.newest = before;
            }
        }
    }
}
