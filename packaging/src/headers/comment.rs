//! Rust documentation as C comments.

use syn::{Attribute, Expr, Lit, Meta};

/// The documentation in `attrs` as a comment that ends with a newline; empty if there is none.
pub fn documentation(attrs: &[Attribute]) -> String {
    match lines(attrs).as_slice() {
        [] => String::new(),
        [line] if line.len() <= 93 => format!("/** {line} */\n"),
        lines => {
            let starred = |line| format!(" * {line}").trim_end().to_owned();
            let body: Vec<_> = lines.iter().map(starred).collect();
            format!("/**\n{}\n */\n", body.join("\n"))
        }
    }
}

/// The first paragraph of a module's documentation as a heading.
pub fn heading(attrs: &[Attribute]) -> Option<String> {
    let lines = lines(attrs);
    let paragraph = lines.split(String::is_empty).next()?.join("\n * ");
    (!paragraph.is_empty()).then(|| format!("/*\n * {paragraph}\n */\n"))
}

/// The text of a string literal.
pub fn string(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.value()),
        _ => None,
    }
}

fn lines(attrs: &[Attribute]) -> Vec<String> {
    let texts = attrs.iter().filter_map(|attr| match &attr.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => string(&pair.value),
        _ => None,
    });
    let mut lines: Vec<_> = texts.map(|text| plain(&text)).collect();
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    lines
}

/// One line, without what only rustdoc understands and what C would take for a delimiter.
fn plain(line: &str) -> String {
    let line = line.strip_prefix(' ').unwrap_or(line).trim_end();
    // The text under this heading states the caller's duties, which hold in C as well.
    if line == "# Safety" {
        return String::new();
    }
    let line = line.replace("[`", "`").replace("`]", "`");
    line.replace("*/", "* /").replace("/*", "/ *")
}
