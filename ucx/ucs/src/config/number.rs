//! Numbers, alone or with `auto`.

use std::num::IntErrorKind;

use super::value::{Problem, Value};

/// Parses decimal or `0x` digits. A number that is too large gives `u64::MAX`.
pub(super) fn parse_digits(text: &str) -> Option<u64> {
    let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    match parsed {
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(u64::MAX),
        parsed => parsed.ok(),
    }
}

/// Whether `text` means "no limit". Upstream reads -1 as the largest number.
pub(super) fn is_infinite(text: &str) -> bool {
    text.eq_ignore_ascii_case("inf") || text == "-1"
}

/// A count. One that is too large is the maximum.
impl Value for u32 {
    const SYNTAX: &'static str = "a whole number, or inf";

    fn parse(text: &str) -> Result<Self, Problem> {
        let number = parse_digits(text).or(is_infinite(text).then_some(u64::MAX));
        let number = number.ok_or_else(|| Problem::new("this is not a whole number"))?;
        Ok(number.try_into().unwrap_or(Self::MAX))
    }

    fn show(&self) -> String {
        match *self {
            Self::MAX => "inf".to_owned(),
            number => number.to_string(),
        }
    }
}

impl Value for f64 {
    const SYNTAX: &'static str = "a number";

    fn parse(text: &str) -> Result<Self, Problem> {
        let number = text.parse().ok().filter(|number: &Self| *number >= 0.0);
        number.ok_or_else(|| Problem::new("this is not a number of 0 or more, such as 1.5"))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// A value, or `None` for `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrAuto<T>(pub Option<T>);

impl Value for OrAuto<u32> {
    const SYNTAX: &'static str = "a whole number, inf or auto";

    fn parse(text: &str) -> Result<Self, Problem> {
        let is_auto = text.eq_ignore_ascii_case("auto");
        (!is_auto).then(|| Value::parse(text)).transpose().map(Self)
    }

    fn show(&self) -> String {
        self.0.as_ref().map_or("auto".to_owned(), Value::show)
    }
}

/// A number of at most `MAX`, or `None` for `auto`. A larger one is refused, since an identifier
/// such as a PKey has no nearest value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UpTo<const MAX: u32, const IS_COUNT: bool = false>(pub Option<u32>);

/// Like [`UpTo`], but a larger number means `MAX`.
pub type Count<const MAX: u32> = UpTo<MAX, true>;

impl<const MAX: u32, const IS_COUNT: bool> UpTo<MAX, IS_COUNT> {
    /// The number, or else the library's choice.
    pub fn or(self, auto: u32) -> u32 {
        self.0.unwrap_or(auto)
    }
}

impl<const MAX: u32, const IS_COUNT: bool> Value for UpTo<MAX, IS_COUNT> {
    const SYNTAX: &'static str = match IS_COUNT {
        true => OrAuto::<u32>::SYNTAX,
        false => "a whole number, or auto",
    };

    fn parse(text: &str) -> Result<Self, Problem> {
        match OrAuto::<u32>::parse(text)?.0 {
            Some(number) if number > MAX && !IS_COUNT => Err(Problem::new(format!(
                "this is not a number from 0 to {MAX}"
            ))),
            number => Ok(Self(number.map(|number| number.min(MAX)))),
        }
    }

    fn show(&self) -> String {
        OrAuto(self.0).show()
    }
}
