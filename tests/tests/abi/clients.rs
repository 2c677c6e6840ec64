//! The libraries against what clients import. Most bind every symbol as they load, so one that is
//! missing stops them from starting.

use std::collections::BTreeMap;
use std::path::Path;

use elf::abi::STT_OBJECT;
use elf::symbol::Symbol;
use ucx_tests::Library;

use crate::interface::{is_ucx, symbol_table};
use crate::upstream::prefix_at_our_level;

const IMPORTS: &str = include_str!("client_imports.tsv");

fn exports(prefix_lib: &Path, library: &str) -> BTreeMap<String, Symbol> {
    let mut symbols = symbol_table(&prefix_lib.join(format!("{library}.so.0")));
    symbols.retain(|_, symbol| !symbol.is_undefined());
    symbols
}

/// Each as its symbol, library, kind and clients.
fn listed() -> Vec<[&'static str; 4]> {
    let rows = IMPORTS.lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| Vec::from_iter(row.split('\t')).try_into().unwrap())
        .collect()
}

#[test]
fn every_import_of_a_client_is_exported_by_the_right_library() {
    let ours = Library::ours().lib();
    let libraries = ["libucp", "libuct", "libucs", "libucm", "libucx_rs"];
    let libraries = BTreeMap::from(libraries.map(|name| (name, exports(&ours, name))));
    let mut missing = String::new();
    for [name, library, kind, clients] in listed() {
        for library in [library, "libucx_rs"] {
            let is_data = libraries[library]
                .get(name)
                .map(|found| found.st_symtype() == STT_OBJECT);
            if is_data != Some(kind == "data") {
                missing += &format!("{library} lacks the {kind} {name}, which {clients} import\n");
            }
        }
    }
    assert!(missing.is_empty(), "{missing}");
    assert_eq!(listed().len(), 290);
}

/// A program has room for its own copy of each variable that it imports, of upstream's size.
#[test]
fn upstreams_tools_import_what_is_listed_with_our_sizes() {
    let Some(upstream) = prefix_at_our_level() else {
        return;
    };
    let (ours, listed) = (exports(&Library::ours().lib(), "libucx_rs"), listed());
    for tool in ["ucx_info", "ucx_perftest"] {
        let mut imports = symbol_table(&upstream.join("bin").join(tool));
        let is_import =
            |symbol: &Symbol| symbol.is_undefined() || symbol.st_symtype() == STT_OBJECT;
        imports.retain(|name, symbol| is_ucx(name) && is_import(symbol));
        assert!(
            imports.len() > 50,
            "{tool} imports only {:?}",
            imports.keys()
        );
        for (name, symbol) in imports {
            assert!(
                listed.iter().any(|row| row[0] == name),
                "{tool} imports {name}"
            );
            assert!(
                symbol.is_undefined() || symbol.st_size == ours[&name].st_size,
                "the size of {name}"
            );
        }
    }
    for [name, library, ..] in listed.into_iter().filter(|row| row[2] == "data") {
        // Some are for one architecture.
        if let Some(theirs) = exports(&upstream.join("lib"), library).get(name) {
            assert_eq!(ours[name].st_size, theirs.st_size, "the size of {name}");
        }
    }
}
