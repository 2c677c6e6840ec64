//! Printing a configuration, in a form that is itself a valid `ucx.conf`.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::{Config, SETTINGS, Setting, check_text, names};

/// The bits of `ucs_config_print_flags_t` that change the output. No setting is hidden.
pub mod flags {
    /// Print the settings.
    pub const CONFIG: u32 = 1 << 0;
    /// Print the title first.
    pub const HEADER: u32 = 1 << 1;
    /// Print each setting's help and syntax.
    pub const DOC: u32 = 1 << 2;
    /// Turn the settings that have their default value into comments.
    pub const COMMENT_DEFAULT: u32 = 1 << 4;
}

/// What was set under names that are not in our table. Programs look for them in the printed form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OtherNames(Arc<BTreeMap<String, String>>);

impl OtherNames {
    /// Keeps a known name, unless it is our own, is a pattern, or would not read back.
    pub(super) fn record(&mut self, name: &str, value: &str) {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_own = SETTINGS.iter().any(|setting| setting.name == name);
        if is_plain && !is_own && check_text(value).is_ok() {
            Arc::make_mut(&mut self.0).insert(name.to_owned(), value.trim().to_owned());
        }
    }
}

impl Config {
    /// Prints what the [`flags`] ask for: our settings, and then the other names that were set.
    pub fn print(&self, out: &mut dyn io::Write, title: &str, flags: u32) -> io::Result<()> {
        self.print_matching(out, title, flags, "")?;
        for (name, value) in (self.other_names.0.iter()).filter(|_| flags & flags::CONFIG != 0) {
            let in_force = names::settings(name).next().map(|it| (it.show)(self));
            let value = in_force.unwrap_or_else(|| value.clone());
            writeln!(out, "UCX_{name}={}", quoted_if_needed(value))?;
        }
        Ok(())
    }

    /// The variable and the value of each setting whose full name contains `filter`.
    pub fn values_matching(&self, filter: &str) -> impl Iterator<Item = (String, String)> {
        matching(filter).map(move |(variable, setting)| (variable, (setting.show)(self)))
    }

    /// Like [`Config::print`], for only our settings whose full name contains `filter`.
    pub fn print_matching(
        &self,
        out: &mut dyn io::Write,
        title: &str,
        flags: u32,
        filter: &str,
    ) -> io::Result<()> {
        let wants = |flag| flags & flag != 0;
        if wants(flags::HEADER) {
            writeln!(out, "#\n# {}\n#\n", title.replace(char::is_control, " "))?;
        }
        for (variable, setting) in matching(filter).filter(|_| wants(flags::CONFIG)) {
            if wants(flags::DOC) {
                let help = setting.help.join("\n#");
                writeln!(out, "#\n#{help}\n#\n# syntax:    {}\n#", setting.syntax)?;
            }
            let value = (setting.show)(self);
            if wants(flags::COMMENT_DEFAULT) && value == setting.default {
                write!(out, "# ")?;
            }
            writeln!(out, "{variable}={}", quoted_if_needed(value))?;
            if wants(flags::DOC) {
                writeln!(out)?;
            }
        }
        Ok(())
    }
}

fn matching(filter: &str) -> impl Iterator<Item = (String, &'static Setting)> {
    let filter = filter.to_ascii_uppercase();
    let named = SETTINGS
        .iter()
        .map(|setting| (format!("UCX_{}", setting.name), setting));
    named.filter(move |(variable, _)| variable.contains(&filter))
}

/// Quotes a value that would otherwise read back as a comment or as quoted.
fn quoted_if_needed(value: String) -> String {
    match value.contains(['#', ';']) || value.starts_with(['"', '\'']) {
        false => value,
        // No quotes can hold both kinds, so such a value was unquoted in its file.
        true if value.contains('"') && value.contains('\'') => value,
        true if value.contains('"') => format!("'{value}'"),
        true => format!("\"{value}\""),
    }
}
