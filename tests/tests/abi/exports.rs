//! The libraries against the headers.

use std::collections::BTreeSet;

use ucx_tests::Library;

use crate::interface::{dynamic_symbols, imports, symbol_table};
use crate::upstream::prefix_at_our_level;

fn exports(library: &str) -> BTreeSet<String> {
    let path = Library::ours().lib().join(format!("lib{library}.so.0"));
    dynamic_symbols(&path, true)
}

fn declared(prefix: &str) -> BTreeSet<String> {
    imports()
        .iter()
        .filter(|name| name.starts_with(prefix))
        .cloned()
        .collect()
}

#[test]
fn each_library_exports_what_its_headers_declare() {
    // The last is the implementation. Where it lacks a symbol, clients link but cannot load.
    for (library, prefix) in [
        ("ucp", "ucp_"),
        ("uct", "uct_"),
        ("ucs", "ucs_"),
        ("ucm", "ucm_"),
        ("ucx_rs", ""),
    ] {
        let missing = &declared(prefix) - &exports(library);
        assert!(missing.is_empty(), "lib{library} lacks {missing:?}");
    }
}

/// A client may import what no installed header declares, but only if upstream has it.
#[test]
fn each_export_is_upstreams_and_in_the_same_library() {
    let Some(upstream) = prefix_at_our_level() else {
        return;
    };
    for library in ["ucp", "uct", "ucs", "ucm"] {
        let theirs = dynamic_symbols(&upstream.join(format!("lib/lib{library}.so.0")), true);
        let mut extra = &exports(library) - &theirs;
        // Upstream has these on one architecture only.
        extra.retain(|name| cfg!(target_arch = "x86_64") || !name.contains("_x86_"));
        assert!(extra.is_empty(), "upstream's lib{library} lacks {extra:?}");
    }
}

#[test]
fn no_library_or_module_unwinds_from_a_panic() {
    let lib = Library::ours().lib();
    let modules = std::fs::read_dir(lib.join("ucx")).into_iter().flatten();
    let mut files: Vec<_> = modules.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.to_string_lossy().ends_with(".so.0"));
    files.push(lib.join("libucx_rs.so.0"));
    for file in files {
        let mut imports = symbol_table(&file);
        imports.retain(|_, symbol| symbol.is_undefined());
        assert!(imports.contains_key("abort"), "{file:?}");
        assert!(!imports.contains_key("_Unwind_RaiseException"), "{file:?}");
    }
}
