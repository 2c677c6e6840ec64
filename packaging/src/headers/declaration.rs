//! Rust items as C declarations.

use anyhow::{Context, Result, bail};
use syn::{Attribute, FnArg, Ident, Pat, Type};

use super::notation::Enum;
use super::source::Item;
use super::types::{Types, indent, statement};
use super::{comment, value};

pub struct Declaration {
    /// The identifiers that it introduces.
    pub names: Vec<String>,
    /// Its text, with its documentation.
    pub text: String,
}

impl Declaration {
    /// The declaration of `item`, unless C needs none.
    pub fn of(item: &Item, types: &Types) -> Result<Option<Self>> {
        let (name, attrs, code) = match item {
            Item::Alias(alias) => {
                let code = types.declare(&alias.ty, &alias.ident.to_string());
                (&alias.ident, &alias.attrs, code.map(typedef))
            }
            Item::Constant(constant) => {
                let name = &constant.ident;
                let code = value::operand(&constant.expr);
                (
                    name,
                    &constant.attrs,
                    code.map(|value| format!("#define {name} {value}\n")),
                )
            }
            Item::Record(record) if record.is_named() => {
                let name = &record.name;
                let code = types.definition(record);
                (
                    name,
                    &record.attrs,
                    code.map(|body| typedef(format!("{body} {name}"))),
                )
            }
            // It introduces no name: nothing has to wait for it, so it stays in its place.
            Item::Record(record) if record.is_known_by_tag() => {
                let code = types.definition(record);
                let code = code.with_context(|| format!("in {}", record.name))?;
                return Ok(Some(Self::new([], &record.attrs, &statement(&code))));
            }
            Item::Function(item) => (&item.sig.ident, &item.attrs, prototype(&item.sig, types)),
            Item::Data(data) => (&data.ident, &data.attrs, variable(data, types)),
            Item::Enum(item) => return enumeration(item).map(Some),
            Item::Record(_) | Item::Opaque(_) | Item::Wrapper(..) => return Ok(None),
        };
        let code = code.with_context(|| format!("in {name}"))?;
        Ok(Some(Self::new([name], attrs, &code)))
    }

    fn new<'a>(
        names: impl IntoIterator<Item = &'a Ident>,
        attrs: &[Attribute],
        code: &str,
    ) -> Self {
        Self {
            names: names.into_iter().map(Ident::to_string).collect(),
            text: comment::documentation(attrs) + code,
        }
    }

    /// The words of its code, leaving out the comments.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let pieces = self.text.split("/*");
        let code = pieces.filter_map(|piece| piece.rsplit("*/").next());
        code.flat_map(|code| code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'))
    }
}

fn typedef(declaration: String) -> String {
    statement(&format!("typedef {declaration}"))
}

fn enumeration(item: &Enum) -> Result<Declaration> {
    let mut values = Vec::new();
    for entry in &item.values {
        let name = &entry.name;
        let value = value::expression(&entry.value).with_context(|| format!("in {name}"))?;
        values.push(format!(
            "{}{name} = {value}",
            comment::documentation(&entry.attrs)
        ));
    }
    let packed = if item.integer == "i8" {
        "UCS_S_PACKED "
    } else {
        ""
    };
    let tag = item
        .tag
        .as_ref()
        .map(|tag| format!("{tag} "))
        .unwrap_or_default();
    let definition = format!("enum {packed}{tag}{{\n{}}}", indent(&values.join(",\n")));
    let code = match &item.typedef {
        Some(name) => typedef(format!("{definition} {name}")),
        None => statement(&definition),
    };
    let names = item.values.iter().map(|entry| &entry.name);
    let names = names.chain(&item.tag).chain(&item.typedef);
    Ok(Declaration::new(names, &item.attrs, &code))
}

fn prototype(signature: &syn::Signature, types: &Types) -> Result<String> {
    let mut parameters = Vec::new();
    for input in &signature.inputs {
        let FnArg::Typed(input) = input else {
            bail!("a method cannot be exported");
        };
        let name = match &*input.pat {
            Pat::Ident(pattern) => Some(&pattern.ident),
            _ => None,
        };
        parameters.push(types.parameter(name, &input.ty)?);
    }
    parameters.extend(signature.variadic.as_ref().map(|_| "...".to_owned()));
    let name = signature.ident.to_string();
    Ok(statement(&types.function(
        &name,
        &parameters,
        &signature.output,
    )?))
}

fn variable(data: &syn::ItemStatic, types: &Types) -> Result<String> {
    let name = &data.ident;
    let declaration = match &*data.ty {
        // The length may be an expression that only Rust can evaluate, and C does not need it.
        Type::Array(array) => types.declare(&array.elem, &format!("{name}[]"))?,
        ty if matches!(data.mutability, syn::StaticMutability::None) => {
            format!("const {}", types.declare(ty, &name.to_string())?)
        }
        ty => types.declare(ty, &name.to_string())?,
    };
    Ok(statement(&format!("extern {declaration}")))
}
