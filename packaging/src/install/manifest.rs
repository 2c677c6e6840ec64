//! The contents of `manifest.toml`, which explains the fields.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

#[derive(Deserialize)]
struct Manifest {
    subpackage: Vec<Subpackage>,
}

/// Files that are packaged together.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subpackage {
    pub name: String,
    module: Option<String>,
    pub files: Vec<Entry>,
}

/// One installed file, or one folder of them.
#[derive(Deserialize)]
pub struct Entry {
    pub to: String,
    #[serde(flatten)]
    pub source: Source,
}

/// Where an entry's contents come from.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Library(String),
    Tool(String),
    Generated(Generator),
    Copy(PathBuf),
    Config(PathBuf),
    Template(PathBuf),
    Link(PathBuf),
}

/// A part of this program that writes files.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generator {
    Headers,
}

/// The subpackages of a tree that has the given hardware modules.
pub fn subpackages(modules: &[String]) -> Result<Vec<Subpackage>> {
    select(include_str!("../../manifest.toml"), modules)
}

fn select(manifest: &str, modules: &[String]) -> Result<Vec<Subpackage>> {
    let manifest: Manifest = toml::from_str(manifest).context("manifest.toml is invalid")?;
    let mut subpackages = manifest.subpackage;
    let known: Vec<_> = subpackages
        .iter()
        .filter_map(|sub| sub.module.clone())
        .collect();
    if let Some(unknown) = modules
        .iter()
        .find(|name| *name != "all" && !known.contains(name))
    {
        match known.as_slice() {
            [] => bail!("there is no module `{unknown}`: this version has no hardware modules"),
            _ => bail!(
                "there is no module `{unknown}`; choose from {}",
                known.join(", ")
            ),
        }
    }
    let is_wanted = |module: &String| modules.iter().any(|name| name == "all" || name == module);
    subpackages.retain(|sub| sub.module.as_ref().is_none_or(is_wanted));
    Ok(subpackages)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(modules: &[&str]) -> Result<Vec<String>> {
        let manifest = r#"subpackage = [
            { name = "runtime", files = [] },
            { name = "ib", module = "ib", files = [] },
            { name = "cuda", module = "cuda", files = [] },
        ]"#;
        let modules: Vec<_> = modules.iter().map(|&name| name.to_owned()).collect();
        let chosen = select(manifest, &modules)?;
        Ok(chosen.into_iter().map(|sub| sub.name).collect())
    }

    #[test]
    fn modules_are_installed_on_request_only() {
        assert_eq!(names(&[]).unwrap(), ["runtime"]);
        assert_eq!(names(&["cuda"]).unwrap(), ["runtime", "cuda"]);
        assert_eq!(names(&["all"]).unwrap(), ["runtime", "ib", "cuda"]);
        assert!(names(&["id"]).unwrap_err().to_string().contains("ib, cuda"));
    }
}
