//! The manual's table of settings is the code's.

use ucx_ucs::config::SETTINGS;

#[test]
fn the_manual_lists_every_setting_as_the_code_has_it() {
    let mut table = "| Setting | Default | Value | Meaning |\n|---|---|---|---|\n".to_owned();
    for setting in SETTINGS {
        let default = match setting.default {
            "" => "empty".to_owned(),
            default => format!("`{default}`"),
        };
        let (name, syntax, help) = (setting.name, setting.syntax, setting.help.concat());
        table += &format!("| `UCX_{name}` | {default} | {syntax} |{help} |\n");
    }
    let manual = include_str!("../../../docs/configuration.md");
    assert!(
        manual.contains(&format!("\n{table}\n")),
        "docs/configuration.md should have this table:\n\n{table}"
    );
}
