//! Sizes in bytes, alone or as a pair for within and between nodes.

use std::fmt;
use std::str::FromStr;

use super::closest;
use super::number::{is_infinite, parse_digits};
use super::value::{Problem, Value, choose, items};

/// A number of bytes, or `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// The library chooses.
    Auto,
    /// This many bytes. `inf` is `usize::MAX`.
    Bytes(usize),
}

/// Each unit's letter and power of two, largest first.
const UNITS: [(char, u32); 5] = [('P', 50), ('T', 40), ('G', 30), ('M', 20), ('K', 10)];

impl Size {
    /// Larger than any message.
    pub const INFINITE: Self = Self::Bytes(usize::MAX);

    /// The number of bytes, with `auto` standing in for [`Size::Auto`].
    pub const fn or(self, auto: usize) -> usize {
        match self {
            Self::Auto => auto,
            Self::Bytes(bytes) => bytes,
        }
    }

    /// The bytes that `text` stands for, as a setting would read it. `None` for `auto`.
    pub fn parse_bytes(text: &str) -> Option<usize> {
        match Self::parse(text.trim()) {
            Ok(Self::Bytes(bytes)) => Some(bytes),
            _ => None,
        }
    }

    /// Whether the library chooses.
    pub const fn is_auto(self) -> bool {
        matches!(self, Self::Auto)
    }
}

/// The bytes in a unit such as `k`, `KB` or `KiB`, which all mean the same.
fn unit_bytes(unit: &str) -> Option<usize> {
    let unit = unit.to_ascii_uppercase();
    if matches!(unit.as_str(), "" | "B") {
        return Some(1);
    }
    UNITS.iter().find_map(|&(letter, shift)| {
        let rest = unit.strip_prefix(letter)?;
        matches!(rest, "" | "B" | "IB").then(|| 1_usize.checked_shl(shift))?
    })
}

fn parse_bytes(text: &str) -> Result<usize, Problem> {
    if let Some(bytes) = parse_digits(text).filter(|&bytes| bytes != u64::MAX) {
        return Ok(bytes.try_into().unwrap_or(usize::MAX));
    }
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    if number.is_empty() {
        return Err(Problem::new("this is not a size").guess(closest(text, ["auto", "inf"])));
    }
    let unit = unit.trim_start();
    let Some(scale) = unit_bytes(unit) else {
        let initial = unit
            .get(..1)
            .filter(|initial| unit_bytes(initial).is_some());
        return Err(Problem::new(format!("{unit:?} is not a unit"))
            .guess(initial.map(|initial| format!("{number}{initial}"))));
    };
    if number.contains('.') {
        let bytes = number.parse::<f64>().ok().map(|n| n * scale as f64);
        let whole = bytes.filter(|bytes| bytes.fract() == 0.0);
        return Err(Problem::new("a size is a whole number")
            .guess(whole.map(|bytes| Size::Bytes(bytes as usize).show())));
    }
    let bytes = number
        .parse()
        .ok()
        .and_then(|n: usize| n.checked_mul(scale));
    bytes.ok_or_else(|| Problem::new("the size is too large").guess(Some("inf")))
}

impl Value for Size {
    const SYNTAX: &'static str = "a size (512, 8K, 4M, 1G), inf or auto";

    fn parse(text: &str) -> Result<Self, Problem> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        if is_infinite(text) {
            return Ok(Self::INFINITE);
        }
        if let Some(magnitude) = text.strip_prefix('-') {
            let guess = parse_bytes(magnitude).ok().map(|_| magnitude);
            return Err(Problem::new("a size cannot be negative").guess(guess));
        }
        parse_bytes(text).map(Self::Bytes)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl FromStr for Size {
    /// The reason, and what was probably meant.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|problem| problem.explain("a size such as 512, 8K or 4M"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Auto => f.write_str("auto"),
            Self::INFINITE => f.write_str("inf"),
            Self::Bytes(bytes) => {
                let divides = |&&(_, shift): &&_| bytes != 0 && bytes.trailing_zeros() >= shift;
                match UNITS.iter().find(divides) {
                    Some((letter, shift)) => write!(f, "{}{letter}", bytes >> shift),
                    None => write!(f, "{bytes}"),
                }
            }
        }
    }
}

/// A value that may differ with where the peer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scoped<T> {
    /// For peers on this node.
    pub intra: T,
    /// For peers on other nodes.
    pub inter: T,
}

impl Value for Scoped<Size> {
    const SYNTAX: &'static str = "a size (512, 8K, 4M, 1G), inf or auto; or intra:SIZE,inter:SIZE";

    fn parse(text: &str) -> Result<Self, Problem> {
        let [intra, inter, both] = [0, 1, 2];
        let mut sizes = [None; 3];
        for item in items(text) {
            let (scope, size) = match item.split_once(':') {
                Some((scope, size)) => {
                    let scopes = [("intra", intra), ("inter", inter)];
                    (choose(scope.trim(), "intra or inter", &scopes)?, size)
                }
                None => (both, item),
            };
            // This also keeps "8,192" from being read as 192.
            if sizes[scope].replace(Size::parse(size.trim())?).is_some() {
                let joined = Some(text.replace(',', "")).filter(|t| parse_bytes(t).is_ok());
                return Err(Problem::new("two sizes apply to the same peers").guess(joined));
            }
        }
        if sizes == [None; 3] {
            return Err(Problem::new("the value is empty"));
        }
        let size = |scope: usize| sizes[scope].or(sizes[both]).unwrap_or(Size::Auto);
        Ok(Self {
            intra: size(intra),
            inter: size(inter),
        })
    }

    fn show(&self) -> String {
        format!("intra:{},inter:{}", self.intra, self.inter)
    }
}
