//! Putting one header together.

use anyhow::{Context, Result};

use super::catalog::{COMPILER_DEF, Header, header_of};
use super::declaration::Declaration;
use super::source::{Item, Source};
use super::types::Types;
use super::{comment, value};

/// In a header's helpers, marks the place of the declarations. Without it they come first.
const DECLARATIONS: &str = "\n/* DECLARATIONS */\n\n";

/// The text of `header`.
pub fn write(header: &Header, abi: &[Source], capi: &[Source], types: &Types) -> Result<String> {
    let belongs = |source: &&Source| header_of(&source.module) == Some(header.path);
    let is_export = |item: &Item| matches!(item, Item::Function(_) | Item::Data(_));

    let mut definitions = Vec::new();
    for source in abi.iter().filter(belongs) {
        definitions.extend(declarations(source, types, |_| true)?);
    }
    let (before, after) = (header.helpers.split_once(DECLARATIONS)).unwrap_or(("", header.helpers));
    let mut body = Vec::from_iter((!before.is_empty()).then(|| before.to_owned()));
    while !definitions.is_empty() {
        emit_after_dependencies(0, &mut definitions, &mut body);
    }
    for source in capi.iter().filter(belongs) {
        let exports = declarations(source, types, is_export)?;
        if !exports.is_empty() {
            body.extend(comment::heading(&source.attrs));
            body.extend(exports.into_iter().map(|export| export.text));
        }
    }
    if !after.is_empty() {
        body.push(substitute(after, abi)?);
    }
    Ok(frame(header, &body.join("\n")))
}

fn declarations(
    source: &Source,
    types: &Types,
    wanted: fn(&Item) -> bool,
) -> Result<Vec<Declaration>> {
    let items = source.items.iter().filter(|item| wanted(item));
    items
        .filter_map(|item| Declaration::of(item, types).transpose())
        .collect::<Result<_>>()
        .with_context(|| format!("in {}", source.path.display()))
}

/// Moves `pending[index]` to `body`, after whatever it mentions: unlike Rust, C reads in order.
fn emit_after_dependencies(index: usize, pending: &mut Vec<Declaration>, body: &mut Vec<String>) {
    let declaration = pending.remove(index);
    for word in declaration.words() {
        let defines = |other: &Declaration| other.names.iter().any(|name| name == word);
        if let Some(index) = pending.iter().position(defines) {
            emit_after_dependencies(index, pending, body);
        }
    }
    body.push(declaration.text);
}

/// Replaces each `@NAME@` with the value of that constant.
fn substitute(text: &str, abi: &[Source]) -> Result<String> {
    let value_of = |name: &str| {
        let mut items = abi.iter().flat_map(|source| &source.items);
        let constant = items.find_map(|item| match item {
            Item::Constant(constant) if constant.ident == name => Some(&constant.expr),
            _ => None,
        });
        value::operand(constant.with_context(|| format!("ucx/abi has no constant {name}"))?)
    };
    let piece = |(index, piece): (usize, &str)| match index % 2 {
        0 => Ok(piece.to_owned()),
        _ => value_of(piece),
    };
    text.split('@').enumerate().map(piece).collect()
}

fn frame(header: &Header, body: &str) -> String {
    let Header {
        path,
        summary,
        includes,
        ..
    } = header;
    let guard = format!("UCXRS_{}", path.to_uppercase().replace(['/', '.'], "_"));
    let mut text = format!(
        "/*\n * {summary}\n *\n * Part of ucx-rs, and generated from its Rust sources.\n \
         * SPDX-License-Identifier: BSD-3-Clause\n */\n\n#ifndef {guard}\n#define {guard}\n\n"
    );
    for include in *includes {
        text += &format!("#include <{include}>\n");
    }
    if !includes.is_empty() {
        text += "\n";
    }
    if includes.contains(&COMPILER_DEF) {
        text + "BEGIN_C_DECLS\n\n" + body + "\nEND_C_DECLS\n\n#endif\n"
    } else {
        text + body + "\n#endif\n"
    }
}
