//! Rust types as C declarators.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use syn::{GenericArgument, PathArguments, ReturnType, Type};

use super::source::{Item, Record, Source, doc_alias};
use super::{comment, value};

const BUILT_IN: &[(&str, &str)] = &[
    ("c_void", "void"),
    ("c_char", "char"),
    ("c_int", "int"),
    ("c_uint", "unsigned"),
    ("c_short", "short"),
    ("c_long", "long"),
    ("c_ulong", "unsigned long"),
    ("i8", "int8_t"),
    ("i16", "int16_t"),
    ("i32", "int32_t"),
    ("i64", "int64_t"),
    ("u8", "uint8_t"),
    ("u16", "uint16_t"),
    ("u32", "uint32_t"),
    ("u64", "uint64_t"),
    ("f64", "double"),
    ("usize", "size_t"),
    ("isize", "ssize_t"),
    ("size_t", "size_t"),
    ("ssize_t", "ssize_t"),
    ("intptr_t", "intptr_t"),
    ("uintptr_t", "uintptr_t"),
    ("off_t", "off_t"),
    ("socklen_t", "socklen_t"),
    ("FILE", "FILE"),
    ("pthread_spinlock_t", "pthread_spinlock_t"),
    ("pthread_t", "pthread_t"),
    ("sa_family_t", "sa_family_t"),
    ("ifreq", "struct ifreq"),
    ("iovec", "struct iovec"),
    ("sockaddr", "struct sockaddr"),
    ("sockaddr_storage", "struct sockaddr_storage"),
];

/// How C refers to a Rust type.
enum Meaning<'a> {
    /// By these words.
    Name(String),
    /// By writing it out.
    Inline(&'a Record),
    /// As it would to this other type.
    Same(&'a Type),
    /// It cannot: a 64-bit alias whose C enumeration has the size of an `int`.
    WideEnum,
}

/// The types that the C interface may use.
pub struct Types<'a>(HashMap<String, Meaning<'a>>);

impl<'a> Types<'a> {
    pub fn new(abi: &'a [Source], capi: &'a [Source]) -> Self {
        let built_in = |&(rust, c): &(&str, &str)| (rust.to_owned(), Meaning::Name(c.to_owned()));
        let mut known: HashMap<_, _> = BUILT_IN.iter().map(built_in).collect();
        let mut add = |name: &syn::Ident, meaning| known.insert(name.to_string(), meaning);
        let same_name = |name: &syn::Ident| Meaning::Name(name.to_string());

        for item in capi.iter().flat_map(|source| &source.items) {
            match item {
                Item::Alias(alias) => add(&alias.ident, Meaning::Same(&alias.ty)),
                Item::Wrapper(name, inner) => add(name, Meaning::Same(inner)),
                _ => None,
            };
        }
        for item in abi.iter().flat_map(|source| &source.items) {
            match item {
                Item::Alias(alias) => add(&alias.ident, same_name(&alias.ident)),
                Item::Record(record) if record.is_named() => {
                    add(&record.name, same_name(&record.name))
                }
                Item::Record(record) if record.is_known_by_tag() => add(
                    &record.name,
                    Meaning::Name(format!("{} {}", record.keyword, record.name)),
                ),
                Item::Record(record) => add(&record.name, Meaning::Inline(record)),
                Item::Opaque(opaque) => add(
                    &opaque.name,
                    Meaning::Name(format!("struct {}", opaque.name)),
                ),
                Item::Enum(item) => match (&item.typedef, &item.tag) {
                    (Some(name), _) | (_, Some(name)) if item.integer == "u64" => {
                        add(name, Meaning::WideEnum)
                    }
                    (Some(name), _) => add(name, same_name(name)),
                    (None, Some(tag)) => add(tag, Meaning::Name(format!("enum {tag}"))),
                    (None, None) => None,
                },
                _ => None,
            };
        }
        Self(known)
    }

    /// Declares `declarator`, which may be just a name or empty, to have the type `ty`.
    pub fn declare(&self, ty: &Type, declarator: &str) -> Result<String> {
        self.qualified(ty, "", declarator)
    }

    /// Declares `declarator` to be a function that returns `output`, given its parameter list.
    pub fn function(
        &self,
        declarator: &str,
        parameters: &[String],
        output: &ReturnType,
    ) -> Result<String> {
        let declarator = match parameters {
            [] => format!("{declarator}(void)"),
            _ => format!("{declarator}({})", parameters.join(", ")),
        };
        match output {
            ReturnType::Default => Ok(format!("void {declarator}")),
            ReturnType::Type(_, ty) => self.declare(ty, &declarator),
        }
    }

    /// Declares a parameter, without the underscore that marks it as unused in Rust. Stable Rust
    /// cannot define a variadic function, so a last parameter named `variadic_*` stands for `...`.
    pub fn parameter(&self, name: Option<&syn::Ident>, ty: &Type) -> Result<String> {
        let name = name.map(ToString::to_string).unwrap_or_default();
        if name.starts_with("variadic_") {
            return Ok("...".to_owned());
        }
        self.declare(ty, name.trim_matches('_'))
    }

    /// `struct TAG { FIELDS }`, with the documentation of each field.
    pub fn definition(&self, record: &Record) -> Result<String> {
        let mut body = String::new();
        for field in &record.fields.named {
            let name = field.ident.as_ref().expect("the fields are named");
            let declaration = self
                .declare(&field.ty, name.to_string().trim_end_matches('_'))
                .with_context(|| format!("in the field {name}"))?;
            body += &comment::documentation(&field.attrs);
            body += &statement(&doc_alias(&field.attrs).unwrap_or(declaration));
        }
        let tag = record.tag().map(|tag| tag + " ").unwrap_or_default();
        Ok(format!("{} {tag}{{\n{}}}", record.keyword, indent(&body)))
    }

    /// Like [`Self::declare`], where `qualifier` is empty or `const ` and applies to `ty` itself.
    fn qualified(&self, ty: &Type, qualifier: &str, declarator: &str) -> Result<String> {
        let pointer_to = |target: &Type, mutable: bool| {
            let pointer = format!("*{qualifier}{declarator}");
            let pointer = match target {
                Type::Array(_) => format!("({pointer})"),
                _ => pointer,
            };
            self.qualified(target, if mutable { "" } else { "const " }, &pointer)
        };
        let path = match ty {
            Type::Path(path) => &path.path,
            Type::Ptr(ptr) => return pointer_to(&ptr.elem, ptr.mutability.is_some()),
            Type::Array(array) => {
                let length = value::expression(&array.len)?;
                return self.qualified(&array.elem, qualifier, &format!("{declarator}[{length}]"));
            }
            _ => bail!("C has only named types, raw pointers, arrays and optional functions"),
        };
        let last = path.segments.last().expect("a path is never empty");
        let name = last.ident.to_string();
        if name == "Option" {
            return match first_argument(&last.arguments) {
                Some(Type::BareFn(function)) => self.callback(function, qualifier, declarator),
                Some(Type::Reference(to)) => pointer_to(&to.elem, to.mutability.is_some()),
                _ => bail!("an Option must hold a function or a reference"),
            };
        }
        let specifier = match self.0.get(&name) {
            Some(Meaning::Name(words)) => words.clone(),
            Some(Meaning::Inline(record)) => self.definition(record)?,
            Some(Meaning::Same(other)) => return self.qualified(other, qualifier, declarator),
            Some(Meaning::WideEnum) => bail!("{name} is narrower in C than in Rust: use u64"),
            None => bail!("C does not know the type {name}: define it in ucx/abi"),
        };
        Ok(format!("{qualifier}{specifier} {declarator}")
            .trim_end()
            .to_owned())
    }

    fn callback(
        &self,
        function: &syn::TypeBareFn,
        qualifier: &str,
        declarator: &str,
    ) -> Result<String> {
        ensure!(function.abi.is_some(), "a callback must be `extern \"C\"`");
        let parameter = |input: &syn::BareFnArg| {
            self.parameter(input.name.as_ref().map(|(name, _)| name), &input.ty)
        };
        let parameters: Vec<_> = function
            .inputs
            .iter()
            .map(parameter)
            .collect::<Result<_>>()?;
        self.function(
            &format!("(*{qualifier}{declarator})"),
            &parameters,
            &function.output,
        )
    }
}

fn first_argument(arguments: &PathArguments) -> Option<&Type> {
    match arguments {
        PathArguments::AngleBracketed(list) => match list.args.first()? {
            GenericArgument::Type(ty) => Some(ty),
            _ => None,
        },
        _ => None,
    }
}

/// Indents every line by one level.
pub fn indent(text: &str) -> String {
    text.lines().flat_map(|line| ["    ", line, "\n"]).collect()
}

/// Ends a declaration, and folds a long parameter list under its opening parenthesis.
pub fn statement(declaration: &str) -> String {
    const WIDTH: usize = 96;
    let foldable = !declaration.contains('\n');
    let Some(open) = declaration.rfind('(').filter(|_| foldable) else {
        return format!("{declaration};\n");
    };
    let mut lines = vec![String::new()];
    for piece in declaration.split_inclusive(", ") {
        let line = lines.last_mut().expect("there is always a line");
        if line.is_empty() || line.len() + piece.len() < WIDTH {
            line.push_str(piece);
        } else {
            line.pop();
            lines.push(" ".repeat(open + 1) + piece);
        }
    }
    lines.join("\n") + ";\n"
}
