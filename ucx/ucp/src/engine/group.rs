//! Operations that have several shares, and end with the last of them.

use slotmap::SlotMap;
use ucx_ucs::Result;

use super::Engine;
use super::outbox::Done;

slotmap::new_key_type! {
    pub(crate) struct GroupKey;
}

pub(super) struct Group {
    shares_left: usize,
    /// The first failure among the shares.
    result: Result,
    done: Done,
}

pub(super) type Groups = SlotMap<GroupKey, Group>;

impl Engine {
    /// Starts a group with one share: the caller's, who finishes it after adding the others.
    pub(super) fn start_group(&mut self, done: Done) -> GroupKey {
        self.groups.insert(Group {
            shares_left: 1,
            result: Ok(()),
            done,
        })
    }

    pub(super) fn add_share(&mut self, key: GroupKey) -> Done {
        self.groups[key].shares_left += 1;
        Done::Group(key)
    }

    pub(super) fn finish_share(&mut self, key: GroupKey, result: Result) {
        let group = &mut self.groups[key];
        group.result = group.result.and(result);
        group.shares_left -= 1;
        if let Some(group) = (group.shares_left == 0)
            .then(|| self.groups.remove(key))
            .flatten()
        {
            self.finish(group.done, group.result);
        }
    }
}
