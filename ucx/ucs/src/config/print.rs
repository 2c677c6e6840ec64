//! Printing a configuration, in a form that is itself a valid `ucx.conf`.

use std::io;

use super::{Config, SETTINGS, Setting};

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

impl Config {
    /// Prints what the [`flags`] ask for.
    pub fn print(&self, out: &mut dyn io::Write, title: &str, flags: u32) -> io::Result<()> {
        self.print_matching(out, title, flags, "")
    }

    /// The variable and the value of each setting whose full name contains `filter`.
    pub fn values_matching(&self, filter: &str) -> impl Iterator<Item = (String, String)> {
        matching(filter).map(move |(variable, setting)| (variable, (setting.show)(self)))
    }

    /// Like [`Config::print`], for the settings whose full name contains `filter`.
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

/// Protects a value that a file would take for a comment or a quotation.
fn quoted_if_needed(value: String) -> String {
    match value.contains(['#', ';']) || value.starts_with(['"', '\'']) {
        false => value,
        // No quotes can hold both kinds, so such a value stood bare in its file.
        true if value.contains('"') && value.contains('\'') => value,
        true if value.contains('"') => format!("'{value}'"),
        true => format!("\"{value}\""),
    }
}
