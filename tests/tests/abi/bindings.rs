//! Reading C declarations back from the Rust that `bindgen` makes of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use quote::ToTokens;
use syn::{ForeignItem, GenericArgument, Item, PathArguments, ReturnType, Type, UseTree};
use ucx_tests::Run;

use crate::interface::{Aspect, Facts, PROBE, is_ucx};

/// What is in the name that `bindgen` gives to a type that has none.
const NAMELESS: &str = "_bindgen_ty_";

/// The facts in `header`, which finds the headers that it includes in `include`.
pub fn facts(header: &Path, include: &Path) -> Facts {
    // Debian 13's `bindgen` matches nothing with `(?i)`.
    let names = format!("({PROBE})?(uc[ptsm]|UC[PTSM])_.*");
    let mut bindgen = Command::new("bindgen");
    bindgen.args(["--no-doc-comments", "--no-prepend-enum-name"]);
    for kind in ["type", "function", "var"] {
        bindgen.arg(format!("--allowlist-{kind}")).arg(&names);
    }
    bindgen.arg(header).args(["--", "-I"]).arg(include);
    let code = bindgen.run_within(120).success().stdout;
    let file = syn::parse_file(&code).expect("bindgen writes valid Rust");
    Bindings::new(&file.items).facts(&file.items)
}

#[derive(Default)]
struct Bindings {
    aliases: BTreeMap<String, Type>,
    /// The aliases that stand for C enumerations.
    enumerations: BTreeSet<String>,
    /// The fields of each structure and union.
    records: BTreeMap<String, Vec<(String, Type)>>,
    /// For each complete record: its size, its alignment, and the offset of each field.
    layouts: BTreeMap<String, Vec<usize>>,
    /// The UCX typedef, if any, that names each record and enumeration.
    typedefs: BTreeMap<String, String>,
}

impl Bindings {
    fn new(items: &[Item]) -> Self {
        let mut all = Self::default();
        for item in items {
            match item {
                Item::Type(alias) => all.add_alias(&alias.ident, &alias.ty),
                Item::Use(import) => {
                    // `pub use self::tag as name` is the typedef of an enumeration.
                    if let UseTree::Path(path) = &import.tree {
                        if let UseTree::Rename(syn::UseRename { ident, rename, .. }) = &*path.tree {
                            all.add_alias(rename, &syn::parse_quote!(#ident));
                        }
                    }
                }
                Item::Struct(record) => all.add_record(&record.ident, &record.fields),
                Item::Union(record) => all.add_record(&record.ident, &record.fields.named),
                Item::Const(constant) if constant.ident != "_" => {
                    all.enumerations.extend(name_of(&constant.ty));
                }
                _ => all.layouts.extend(asserted_layout(&text(item))),
            }
        }
        // The other constants are macros, whose types are Rust's own.
        all.enumerations
            .retain(|name| all.aliases.contains_key(name));
        for (alias, meaning) in all.aliases.iter().filter(|(alias, _)| is_ucx(alias)) {
            if let Some(tag) = name_of(meaning).filter(|tag| all.is_declared(tag)) {
                all.typedefs.insert(tag, alias.clone());
            }
        }
        all
    }

    fn add_alias(&mut self, name: &syn::Ident, meaning: &Type) {
        self.aliases.insert(name.to_string(), meaning.clone());
    }

    fn add_record<'a>(
        &mut self,
        name: &syn::Ident,
        fields: impl IntoIterator<Item = &'a syn::Field>,
    ) {
        let fields = fields.into_iter().map(|f| (text(&f.ident), f.ty.clone()));
        // `bindgen` states no offset for bit-fields and for members without a name.
        let is_placed =
            |name: &str| !name.starts_with("_bitfield") && !name.starts_with("__bindgen");
        let fields = fields.filter(|(name, _)| is_placed(name));
        self.records.insert(name.to_string(), fields.collect());
    }

    fn is_declared(&self, name: &str) -> bool {
        self.records.contains_key(name) || self.enumerations.contains(name)
    }

    /// The name by which clients know a record or an enumeration.
    fn known_as(&self, name: &str) -> String {
        match self.typedefs.get(name) {
            Some(typedef) => typedef.clone(),
            None if name.contains(NAMELESS) => "{…}".into(),
            None => name.into(),
        }
    }

    fn facts(&self, items: &[Item]) -> Facts {
        let mut facts = Facts::new();
        for (alias, meaning) in &self.aliases {
            let (key, value) = match name_of(meaning).filter(|tag| self.is_declared(tag)) {
                Some(tag) => ((Aspect::Typedef, alias.clone()), tag),
                None if self.enumerations.contains(alias) => {
                    ((Aspect::Size, self.known_as(alias)), self.spell(meaning))
                }
                None => ((Aspect::Typedef, alias.clone()), self.spell(meaning)),
            };
            facts.insert(key, value);
        }
        for record in self.records.keys().filter(|name| !name.contains(NAMELESS)) {
            self.describe(record, &self.known_as(record), &mut facts);
        }
        for item in items {
            match item {
                Item::Const(constant) => facts.extend(self.enumerator(constant)),
                Item::ForeignMod(block) => {
                    facts.extend(block.items.iter().filter_map(|item| self.symbol(item)));
                }
                _ => {}
            }
        }
        facts
    }

    /// Adds the facts of a structure or a union that is known as `path`.
    fn describe(&self, record: &str, path: &str, facts: &mut Facts) {
        let Some([size, alignment, offsets @ ..]) = self.layouts.get(record).map(Vec::as_slice)
        else {
            return;
        };
        let extent = format!("{size}, aligned to {alignment}");
        facts.insert((Aspect::Size, path.into()), extent);
        let fields = &self.records[record];
        assert_eq!(fields.len(), offsets.len(), "the fields of {record}");
        for ((name, ty), offset) in fields.iter().zip(offsets) {
            let path = format!("{path}.{name}");
            if let Some(inner) = name_of(ty).filter(|name| name.contains(NAMELESS)) {
                self.describe(&inner, &path, facts);
            }
            let place = format!("{} at {offset}", self.spell(ty));
            facts.insert((Aspect::Field, path), place);
        }
    }

    fn enumerator(&self, constant: &syn::ItemConst) -> Option<((Aspect, String), String)> {
        let enumeration = name_of(&constant.ty).filter(|name| self.enumerations.contains(name))?;
        let value = format!(
            "{} in {}",
            text(&constant.expr),
            self.known_as(&enumeration)
        );
        Some(((Aspect::Enumerator, constant.ident.to_string()), value))
    }

    fn symbol(&self, item: &ForeignItem) -> Option<((Aspect, String), String)> {
        match item {
            ForeignItem::Fn(syn::ForeignItemFn { sig, .. }) => {
                let parameters = sig.inputs.iter().filter_map(|input| match input {
                    syn::FnArg::Typed(parameter) => Some(&*parameter.ty),
                    syn::FnArg::Receiver(_) => None,
                });
                let signature = self.signature(parameters, sig.variadic.is_some(), &sig.output);
                Some(((Aspect::Function, sig.ident.to_string()), signature))
            }
            ForeignItem::Static(probe) => {
                let name = probe.ident.to_string().strip_prefix(PROBE)?.to_owned();
                Some(((Aspect::Probe, name), self.spell(&probe.ty)))
            }
            _ => None,
        }
    }

    fn signature<'a>(
        &self,
        parameters: impl Iterator<Item = &'a Type>,
        is_variadic: bool,
        result: &ReturnType,
    ) -> String {
        let mut parameters: Vec<_> = parameters.map(|ty| self.spell(ty)).collect();
        parameters.extend(is_variadic.then(|| "...".into()));
        let result = match result {
            ReturnType::Default => "()".into(),
            ReturnType::Type(_, ty) => self.spell(ty),
        };
        format!("fn({}) -> {result}", parameters.join(", "))
    }

    /// A type in words that do not depend on the aliases through which it was reached.
    fn spell(&self, ty: &Type) -> String {
        match ty {
            Type::Ptr(to) if to.mutability.is_some() => format!("*mut {}", self.spell(&to.elem)),
            Type::Ptr(to) => format!("*const {}", self.spell(&to.elem)),
            Type::Array(array) => format!("[{}; {}]", self.spell(&array.elem), text(&array.len)),
            Type::BareFn(function) => self.signature(
                function.inputs.iter().map(|parameter| &parameter.ty),
                function.variadic.is_some(),
                &function.output,
            ),
            Type::Path(path) => {
                let last = path.path.segments.last().expect("a path is not empty");
                let name = last.ident.to_string();
                // `Option` around a pointer to a function, or the wrapper of a flexible array.
                if let PathArguments::AngleBracketed(arguments) = &last.arguments {
                    if let Some(GenericArgument::Type(inner)) = arguments.args.first() {
                        return self.spell(inner);
                    }
                }
                match self.aliases.get(&name) {
                    Some(meaning) if !self.is_declared(&name) => self.spell(meaning),
                    _ => self.known_as(&name),
                }
            }
            other => text(other),
        }
    }
}

fn text(syntax: &impl ToTokens) -> String {
    syntax.to_token_stream().to_string()
}

fn name_of(ty: &Type) -> Option<String> {
    match ty {
        Type::Path(path) => path.path.get_ident().map(ToString::to_string),
        _ => None,
    }
}

/// The record that a layout test is about, and the numbers that it asserts. Each release of
/// `bindgen` words these tests in its own way, but they all keep the numbers in one order.
fn asserted_layout(test: &str) -> Option<(String, Vec<usize>)> {
    let mut words = test
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    words.find(|word| *word == "size_of")?;
    let record = words.next()?.to_owned();
    let numbers = words.filter_map(|word| word.strip_suffix("usize")?.parse().ok());
    Some((record, numbers.collect()))
}

#[test]
fn layouts_are_read_from_old_and_new_releases() {
    let old = r#"fn test() { assert_eq!(size_of::<s>(), 8usize); assert_eq!(align_of::<s>(), 4usize);
        assert_eq!(addr_of!((*ptr).a) as usize - ptr as usize, 0usize); }"#;
    let new = r#"const _: () = { ["Size of s"][::std::mem::size_of::<s>() - 8usize];
        ["Alignment of s"][align_of::<s>() - 4usize]; ["s::a"][offset_of!(s, a) - 0usize]; };"#;
    for test in [old, new] {
        assert_eq!(asserted_layout(test), Some(("s".into(), vec![8, 4, 0])));
    }
}
