//! Reading Rust files for the items that matter to C.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use syn::{Attribute, Ident, Visibility};

use super::notation::{self, Callback, Enum, Exports, Opaque};
use crate::host::files;

pub enum Item {
    Alias(syn::ItemType),
    Constant(syn::ItemConst),
    Enum(Enum),
    Opaque(Opaque),
    Record(Record),
    /// A `#[repr(transparent)]` struct and the type inside it.
    Wrapper(Ident, syn::Type),
    Function(syn::ItemFn),
    Data(syn::ItemStatic),
}

/// A `#[repr(C)]` struct or union.
pub struct Record {
    pub attrs: Vec<Attribute>,
    /// `struct` or `union`.
    pub keyword: &'static str,
    pub name: Ident,
    pub fields: syn::FieldsNamed,
}

impl Record {
    /// Whether C has a name for it. Otherwise it is written inside the record that holds it.
    pub fn is_named(&self) -> bool {
        self.name.to_string().ends_with("_t")
    }

    /// Whether C knows it only as `struct NAME`, which may be mentioned before its definition.
    pub fn is_known_by_tag(&self) -> bool {
        self.alias() == Some(format!("{} {}", self.keyword, self.name))
    }

    /// What follows `struct` or `union` in C, given by `#[doc(alias = "…")]`. It must be
    /// upstream's, absent or not, because it enters the mangled names of C++ clients.
    pub fn tag(&self) -> Option<String> {
        Some(self.alias()?.rsplit(' ').next()?.to_owned())
    }

    fn alias(&self) -> Option<String> {
        doc_alias(&self.attrs)
    }
}

pub struct Source {
    pub path: PathBuf,
    /// Its path within the crate, such as `ucp/worker`.
    pub module: PathBuf,
    pub attrs: Vec<Attribute>,
    pub items: Vec<Item>,
}

impl Source {
    /// Reads the Rust files under `root`, in an order that does not depend on the file system.
    pub fn read_tree(root: &Path) -> Result<Vec<Self>> {
        let mut paths = Vec::from_iter(files::walk(root)?.iter().map(|file| root.join(file)));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "rs"));
        let read = |path: &PathBuf| {
            Self::read(root, path).with_context(|| format!("cannot read {}", path.display()))
        };
        paths.iter().map(read).collect()
    }

    fn read(root: &Path, path: &Path) -> Result<Self> {
        let file = syn::parse_file(&fs::read_to_string(path)?)?;
        let mut items = Vec::new();
        for item in file.items {
            items.extend(select(item)?);
        }
        Ok(Self {
            path: path.to_owned(),
            module: path.strip_prefix(root)?.with_extension(""),
            attrs: file.attrs,
            items,
        })
    }
}

fn select(item: syn::Item) -> Result<Vec<Item>> {
    let record = |attrs, keyword, name, fields| {
        Item::Record(Record {
            attrs,
            keyword,
            name,
            fields,
        })
    };
    Ok(match item {
        syn::Item::Type(alias) => vec![Item::Alias(alias)],
        syn::Item::Const(constant) if matches!(constant.vis, Visibility::Public(_)) => {
            vec![Item::Constant(constant)]
        }
        syn::Item::Struct(item) => match item.fields {
            fields if has(&item.attrs, "repr", "transparent") => {
                let inner = fields.into_iter().next();
                Vec::from_iter(inner.map(|field| Item::Wrapper(item.ident, field.ty)))
            }
            syn::Fields::Named(fields) if has(&item.attrs, "repr", "C") => {
                vec![record(item.attrs, "struct", item.ident, fields)]
            }
            _ => vec![],
        },
        syn::Item::Union(item) if has(&item.attrs, "repr", "C") => {
            vec![record(item.attrs, "union", item.ident, item.fields)]
        }
        syn::Item::Macro(item) if item.mac.path.is_ident("c_enum") => notation::list(&item.mac)?
            .into_iter()
            .map(Item::Enum)
            .collect(),
        syn::Item::Macro(item) if item.mac.path.is_ident("opaque") => notation::list(&item.mac)?
            .into_iter()
            .map(Item::Opaque)
            .collect(),
        syn::Item::Macro(item) if item.mac.path.is_ident("callbacks") => notation::list(&item.mac)?
            .into_iter()
            .map(|Callback(alias)| Item::Alias(alias))
            .collect(),
        syn::Item::Macro(item) if item.mac.path.is_ident("exports") => {
            let Exports(functions) = item.mac.parse_body()?;
            functions.into_iter().map(Item::Function).collect()
        }
        syn::Item::Fn(function) if has(&function.attrs, "unsafe", "no_mangle") => {
            let name = &function.sig.ident;
            ensure!(
                function.sig.abi.is_some(),
                "{name} is exported, so it must be `extern \"C\"`"
            );
            vec![Item::Function(function)]
        }
        syn::Item::Static(data) if has(&data.attrs, "unsafe", "no_mangle") => {
            vec![Item::Data(data)]
        }
        syn::Item::ForeignMod(block) => block.items.into_iter().filter_map(variadic).collect(),
        _ => vec![],
    })
}

/// Stable Rust cannot read `...` or a `va_list`, so such an export is written in C, and declared
/// `pub` in Rust.
fn variadic(item: syn::ForeignItem) -> Option<Item> {
    let syn::ForeignItem::Fn(function) = item else {
        return None;
    };
    matches!(function.vis, Visibility::Public(_)).then(|| {
        Item::Function(syn::ItemFn {
            attrs: function.attrs,
            vis: function.vis,
            sig: function.sig,
            block: syn::parse_quote!({}),
        })
    })
}

/// The text of `#[doc(alias = "…")]`, by which `ucx/abi` says what only C can.
pub fn doc_alias(attrs: &[Attribute]) -> Option<String> {
    let mut docs = attrs.iter().filter(|attr| attr.path().is_ident("doc"));
    let alias: syn::MetaNameValue = docs.find_map(|attr| attr.parse_args().ok())?;
    super::comment::string(&alias.value)
}

/// Whether `#[name(argument)]` is among `attrs`.
fn has(attrs: &[Attribute], name: &str, argument: &str) -> bool {
    attrs.iter().any(|attr| {
        attr.path().is_ident(name) && attr.parse_args().is_ok_and(|word: Ident| word == argument)
    })
}
