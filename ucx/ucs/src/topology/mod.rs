//! The machine's NUMA nodes and PCI devices, and how far apart they are. It all comes from sysfs.

mod devices;
mod distance;
mod numa;
mod pci;
pub mod registry;
#[cfg(test)]
mod tests;

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

pub use distance::{Distance, Proximity};
pub use numa::{Node, allowed_cpus, parse_cpu_list};
pub use pci::{BusId, PciDevice};

/// A sysfs tree. Nothing is read until it is asked for, and nothing is cached.
#[derive(Clone, Debug)]
pub struct Topology {
    root: PathBuf,
}

impl Topology {
    /// The tree at `/sys`.
    pub fn of_this_machine() -> Self {
        Self::at("/sys")
    }

    /// A tree with the layout of `/sys`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The names in one of its directories, sorted.
    fn names_in(&self, directory: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.root.join(directory));
        let name = |entry: std::io::Result<DirEntry>| entry.ok()?.file_name().into_string().ok();
        let mut names: Vec<_> = entries.into_iter().flatten().filter_map(name).collect();
        names.sort();
        names
    }
}

/// The text of an attribute, without its line end.
fn attribute(directory: &Path, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(directory.join(name)).ok()?;
    Some(text.trim().to_owned())
}
