//! The values of the variables: from a flag, else from the environment, else the default.
//!
//! A variable is checked when it is read, because names such as `STRIDE` may be set for other
//! programs. What a run has read is what it lists.

pub mod catalog;
pub mod command;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::{Result, anyhow};

use crate::transfer::quote;
use catalog::{Kind, Variable};

#[derive(Debug, Default)]
pub struct Settings {
    flags: BTreeMap<&'static str, String>,
    in_force: RefCell<BTreeMap<&'static str, String>>,
}

pub fn flag_of(variable: &Variable) -> String {
    variable.name.to_lowercase().replace('_', "-")
}

/// An environment variable, unless it is unset or empty.
pub fn environment(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn parse_number<T: TryFrom<i64>>(text: &str, range: &RangeInclusive<i64>) -> Result<T, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number));
    (number.and_then(|number| T::try_from(number).ok())).ok_or_else(|| {
        format!(
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        )
    })
}

fn range_of(variable: &Variable) -> &RangeInclusive<i64> {
    match &variable.kind {
        Kind::Number(range) | Kind::List(range) => range,
        _ => unreachable!("{} holds no number", variable.name),
    }
}

impl Settings {
    fn given(&self, variable: &Variable) -> Option<String> {
        match self.flags.get(variable.name) {
            Some(flag) => Some(flag.clone()).filter(|flag| !flag.is_empty()),
            None => environment(variable.name),
        }
    }

    pub fn is_given(&self, variable: &Variable) -> bool {
        self.given(variable).is_some()
    }

    /// The value by `parse`, whose error says what was expected.
    pub fn read_or<T>(
        &self,
        variable: &Variable,
        default: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T> {
        let text = self.given(variable).unwrap_or_else(|| default.to_owned());
        let value = parse(&text).map_err(|cause| match self.flags.contains_key(variable.name) {
            true => anyhow!("--{} is {}: {cause}", flag_of(variable), quote(&text)),
            false => anyhow!("{} is {}: {cause}", variable.name, quote(&text)),
        });
        self.in_force.borrow_mut().insert(variable.name, text);
        value
    }

    /// The same, for a variable that may have no value.
    pub fn read<T>(
        &self,
        variable: &Variable,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.read_or(variable, variable.default, |text| {
            (!text.is_empty()).then(|| parse(text)).transpose()
        })
    }

    pub fn text(&self, variable: &Variable) -> Result<Option<String>> {
        self.read(variable, |text| Ok(text.to_owned()))
    }

    pub fn number_or<T: TryFrom<i64>>(
        &self,
        variable: &Variable,
        default: impl Display,
    ) -> Result<T> {
        self.read_or(variable, &default.to_string(), |text| {
            parse_number(text, range_of(variable))
        })
    }

    pub fn number<T: TryFrom<i64>>(&self, variable: &Variable) -> Result<T> {
        self.number_or(variable, variable.default)
    }

    /// The same, where 0 stands for `at_zero`.
    pub fn positive_or(
        &self,
        variable: &Variable,
        default: impl Display,
        at_zero: usize,
    ) -> Result<usize> {
        let number = self.number_or(variable, default)?;
        Ok(if number == 0 { at_zero } else { number })
    }

    pub fn optional_number<T: TryFrom<i64>>(&self, variable: &Variable) -> Result<Option<T>> {
        self.read(variable, |text| parse_number(text, range_of(variable)))
    }

    /// A number of bytes that is a multiple of `unit`.
    pub fn multiple(&self, variable: &Variable, unit: usize) -> Result<usize> {
        self.read_or(variable, variable.default, |text| {
            match parse_number::<usize>(text, range_of(variable))? {
                bytes if bytes % unit == 0 => Ok(bytes),
                _ => Err(format!("expected a multiple of {unit}")),
            }
        })
    }

    /// The option that a number stands for.
    pub fn choice_or<T: Copy>(
        &self,
        variable: &Variable,
        default: impl Display,
        options: &[T],
    ) -> Result<T> {
        let range = 0..=options.len() as i64 - 1;
        self.read_or(variable, &default.to_string(), |text| {
            Ok(options[parse_number::<usize>(text, &range)?])
        })
    }

    pub fn switch_or(&self, variable: &Variable, default: bool) -> Result<bool> {
        self.read_or(
            variable,
            if default { "1" } else { "0" },
            |text| match text.parse::<i64>() {
                Ok(number) => Ok(number != 0),
                Err(_) => Err("expected 0 or 1".to_owned()),
            },
        )
    }

    pub fn switch(&self, variable: &Variable) -> Result<bool> {
        self.switch_or(variable, variable.default == "1")
    }

    /// Only a list that has no default can be empty.
    pub fn list_or(&self, variable: &Variable, default: &str) -> Result<Vec<usize>> {
        self.read_or(variable, default, |text| {
            (text.split_terminator(','))
                .map(|item| {
                    parse_number(item, range_of(variable))
                        .map_err(|cause| cause + " between the commas")
                })
                .collect()
        })
    }

    pub fn list(&self, variable: &Variable) -> Result<Vec<usize>> {
        self.list_or(variable, variable.default)
    }

    /// The variables that have been read, with their values.
    pub fn in_force(&self) -> Vec<(&'static Variable, String)> {
        let values = self.in_force.borrow();
        let with_value =
            |&variable: &&'static Variable| Some((variable, values.get(variable.name)?.clone()));
        catalog::ALL.iter().filter_map(with_value).collect()
    }

    /// The flags of presets that were given, but that this run does not read.
    pub fn idle_flags(&self) -> impl Iterator<Item = String> {
        let is_idle = |variable: &&&Variable| {
            variable.section == catalog::Section::Preset
                && self.flags.contains_key(variable.name)
                && !self.in_force.borrow().contains_key(variable.name)
        };
        catalog::ALL
            .iter()
            .filter(is_idle)
            .map(|variable| flag_of(variable))
    }
}
