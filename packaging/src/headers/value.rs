//! Rust constant expressions as C ones.

use anyhow::{Result, bail};
use syn::{BinOp, Expr, Lit, UnOp};

/// The C for `expr`, in parentheses unless it is safe without.
pub fn operand(expr: &Expr) -> Result<String> {
    let text = expression(expr)?;
    let bare = !text.contains([' ', '-']);
    Ok(if bare { text } else { format!("({text})") })
}

/// The C for `expr`.
pub fn expression(expr: &Expr) -> Result<String> {
    Ok(match expr {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(number),
            ..
        }) => number.base10_digits().to_owned(),
        Expr::Paren(inner) => expression(&inner.expr)?,
        Expr::Cast(cast) => expression(&cast.expr)?,
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            format!("-{}", operand(&unary.expr)?)
        }
        Expr::Binary(binary) => {
            // The two languages rank operators differently, so every operand is enclosed.
            let (left, right) = (operand(&binary.left)?, operand(&binary.right)?);
            match binary.op {
                BinOp::Shl(_) if left == "1" => format!("UCS_BIT({right})"),
                BinOp::Shl(_) => format!("{left} << {right}"),
                BinOp::BitOr(_) => format!("{left} | {right}"),
                BinOp::Add(_) => format!("{left} + {right}"),
                BinOp::Sub(_) => format!("{left} - {right}"),
                BinOp::Mul(_) => format!("{left} * {right}"),
                BinOp::Div(_) => format!("{left} / {right}"),
                _ => bail!("the only operators are <<, |, +, -, * and /"),
            }
        }
        Expr::Call(call) if expression(&call.func)? == "null_mut" => "NULL".to_owned(),
        Expr::Path(path) => {
            let segments = path.path.segments.iter();
            let names: Vec<_> = segments.map(|segment| segment.ident.to_string()).collect();
            match names.as_slice() {
                [name] => name.clone(),
                [integer, item] if integer == "u64" && item == "MAX" => "UINT64_MAX".to_owned(),
                [integer, item] if integer == "usize" && item == "MAX" => "SIZE_MAX".to_owned(),
                [integer, item] if item == "BITS" => format!("8 * sizeof({integer})"),
                _ => bail!("{} has no C equivalent", names.join("::")),
            }
        }
        _ => bail!("a constant must be made of integers, other constants and operators"),
    })
}
