//! The C interface, read from the Rust sources: the headers, and the symbols to export.
//!
//! Types and constants come from `ucx/abi`, whose crate documentation gives the notation, and
//! prototypes from `ucx/capi`. Macros and inline functions are written in C, under `c/`.

mod catalog;
mod comment;
mod declaration;
mod header;
mod notation;
mod source;
#[cfg(test)]
mod tests;
mod types;
mod utilities;
mod value;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::source::{Item, Source};
use self::types::Types;

const ABI: &str = "ucx/abi/src";
const CAPI: &str = "ucx/capi/src";

/// One of the four libraries that clients link to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Library {
    Ucp,
    Uct,
    Ucs,
    Ucm,
}

impl Library {
    pub const ALL: [Self; 4] = [Self::Ucp, Self::Uct, Self::Ucs, Self::Ucm];

    /// The name without `lib` or a suffix, which is also its directory in `ucx/capi/src`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ucp => "ucp",
            Self::Uct => "uct",
            Self::Ucs => "ucs",
            Self::Ucm => "ucm",
        }
    }
}

/// What a symbol refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    Data,
}

/// A symbol that clients may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Export {
    pub name: String,
    pub library: Library,
    pub kind: Kind,
}

/// Every header, as its path under `include/` and its text.
pub fn generate(workspace_root: &Path) -> Result<Vec<(PathBuf, String)>> {
    let abi = Source::read_tree(&workspace_root.join(ABI))?;
    let capi = Source::read_tree(&workspace_root.join(CAPI))?;
    let types = Types::new(&abi, &capi);

    // The crate root is the place for what only Rust needs. Exports may lack a header: clients
    // import some that upstream declares in headers we do not have.
    let homeless = |source: &&Source| catalog::header_of(&source.module).is_none();
    for source in abi.iter().filter(homeless) {
        let needs_one = source.module != Path::new("lib") && !catalog::is_private(&source.module);
        if needs_one && !source.items.is_empty() {
            bail!(
                "{} belongs to no header: add it to packaging/src/headers/catalog.rs",
                source.path.display()
            );
        }
    }

    let mut headers = Vec::new();
    for header in catalog::all() {
        let text = header::write(header, &abi, &capi, &types)
            .with_context(|| format!("cannot generate {}", header.path))?;
        headers.push((header.path.into(), text));
    }
    Ok(headers)
}

/// Every exported symbol, sorted by library and name.
pub fn exports(workspace_root: &Path) -> Result<Vec<Export>> {
    let mut exports = Vec::new();
    for source in Source::read_tree(&workspace_root.join(CAPI))? {
        for item in &source.items {
            let (name, kind) = match item {
                Item::Function(function) => (&function.sig.ident, Kind::Function),
                Item::Data(data) => (&data.ident, Kind::Data),
                _ => continue,
            };
            let library = Library::ALL
                .into_iter()
                .find(|library| source.module.starts_with(library.name()))
                .with_context(|| {
                    let path = source.path.display();
                    format!("{path} exports {name}: move it into ucp/, uct/, ucs/ or ucm/")
                })?;
            exports.push(Export {
                name: name.to_string(),
                library,
                kind,
            });
        }
    }
    exports.sort_by(|a, b| (a.library, &a.name).cmp(&(b.library, &b.name)));
    Ok(exports)
}
