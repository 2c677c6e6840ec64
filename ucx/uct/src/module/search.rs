//! Where modules are looked for.

use std::path::{Path, PathBuf};

use ucx_ucs::process;

/// The folders of `UCX_MODULE_DIR`, then those that belong to this copy of the library.
pub(super) fn folders(named: &str) -> Vec<PathBuf> {
    let named = named.split(':').filter(|folder| !folder.is_empty());
    let mut folders: Vec<_> = named.map(PathBuf::from).collect();
    if let Some(holder) = process::library_path() {
        match std::env::current_exe().is_ok_and(|program| program == holder) {
            true => folders.extend(of_program(&holder)),
            false => folders.push(holder.with_file_name("ucx")),
        }
    }
    folders
}

/// A program that has the library linked in, as `PREFIX/bin/ucx_info` does, does not know the
/// name of its prefix's folder for libraries: `lib`, `lib64` or `lib/TRIPLET`.
fn of_program(program: &Path) -> Vec<PathBuf> {
    let Some(prefix) = program.ancestors().nth(2) else {
        return Vec::new();
    };
    let entries = |folder: &Path| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.path())
    };
    let is_named = |path: &Path, test: fn(&str) -> bool| {
        path.file_name().and_then(|n| n.to_str()).is_some_and(test)
    };
    let plain = entries(prefix).filter(|path| is_named(path, |name| name.starts_with("lib")));
    let multiarch = entries(&prefix.join("lib"));
    let multiarch = multiarch.filter(|path| is_named(path, |name| name.contains("-linux-")));
    let mut folders: Vec<_> = plain.chain(multiarch).map(|f| f.join("ucx")).collect();
    folders.retain(|folder| folder.is_dir());
    folders.sort();
    if folders.is_empty() {
        folders.push(prefix.join("lib/ucx"));
    }
    folders
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_folders_come_first_and_in_order() {
        let folders = folders("/b::/a");
        assert_eq!(folders[..2], [Path::new("/b"), Path::new("/a")]);
    }

    #[test]
    fn a_tool_finds_the_modules_under_any_usual_libdir() {
        for libdir in ["lib", "lib64", "lib/s390x-linux-gnu"] {
            let prefix = tempfile::tempdir().unwrap();
            let folder = prefix.path().join(libdir).join("ucx");
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::create_dir_all(prefix.path().join("etc/ucx")).unwrap();
            assert_eq!(of_program(&prefix.path().join("bin/ucx_info")), [folder]);
        }
    }
}
