//! How much memory the process may use, and whether a table can still grow.
//!
//! A `Box` or a collection that gets no memory aborts the process. So whatever grows with the job
//! asks here first, and fails with [`Error::NoMemory`] while there is still room.

use std::path::Path;

use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::{Error, Result};

/// Tables shorter than this are covered by [`SMALL_RESERVE`].
const FIRST_PROBE: usize = 64;
/// Enough for the boxes of one object, and below the size that glibc maps by itself.
const SMALL_RESERVE: usize = 48 * 1024;

/// Whether `bytes` more could be mapped now. It fails under `ulimit -v` or strict overcommit.
#[allow(unsafe_code)]
pub fn has_headroom(bytes: usize) -> bool {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses the address, and nothing else learns of the mapping.
    unsafe {
        mm::mmap_anonymous(std::ptr::null_mut(), bytes, access, flags)
            .and_then(|start| mm::munmap(start, bytes))
            .is_ok()
    }
}

/// Checks that there is room for one more of `what`, of which there are `count` that take about
/// `bytes_each` in all their tables. It makes a system call only each time they grow by an eighth.
pub fn admit(what: &str, count: usize, bytes_each: usize) -> Result {
    let stride = (count.next_power_of_two() / 16).max(FIRST_PROBE);
    let is_due = count > 0 && count % stride == 0;
    // A hash table that doubles keeps its old copy meanwhile.
    let tables_fit = !is_due || has_headroom((count + stride).saturating_mul(2 * bytes_each));
    let mut probe = Vec::<u8>::new();
    let boxes_fit = probe.try_reserve_exact(SMALL_RESERVE).is_ok();
    drop(std::hint::black_box(probe));
    if tables_fit && boxes_fit {
        return Ok(());
    }
    if boxes_fit {
        tracing::error!("no memory for more than {count} {what}; free some, or check `ulimit -v`");
    }
    Err(Error::NoMemory)
}

/// The most memory that the process may use: the host's, or less under a cgroup or `ulimit`.
pub fn limit() -> u64 {
    let host = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion)] // It is 32 bits wide on some targets.
    let total = u64::from(host.totalram).saturating_mul(host.mem_unit.into());
    let ulimits = [Resource::As, Resource::Data].map(|resource| getrlimit(resource).current);
    (ulimits.into_iter().chain([cgroup_limit(Path::new("/"))]))
        .flatten()
        .fold(total, u64::min)
}

/// The lowest limit of the process's cgroup and those above it, in the file system at `root`.
pub fn cgroup_limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let groups = read("proc/self/cgroup".as_ref());
    let limits = groups.lines().filter_map(|line| {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        (Path::new(group.trim_start_matches('/')).ancestors())
            .map(|group| read(&Path::new(mount).join(group).join(file)))
            .filter_map(|text| text.trim().parse().ok())
            .min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_refused_when_its_next_doubling_cannot_be_mapped() {
        assert_eq!(admit("things", 4096, 100), Ok(()));
        assert_eq!(admit("things", 4096, usize::MAX / 4), Err(Error::NoMemory));
    }

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(cgroup_limit(root.path()), None);
        for (path, text) in [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "4096000\n"),
            ("sys/fs/cgroup/memory.max", "8192000\n"),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit(root.path()), Some(4_096_000));
    }
}
