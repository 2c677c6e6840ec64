//! The contents of `manifest.toml`, which explains the fields.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::host::files;
use crate::host::matrix::{self, Arch};
use crate::host::process::step;
use crate::host::provision::system::Package;

/// The words of `--modules` that are no module's name.
const GROUPS: [&str; 3] = ["all", "default", "none"];

/// Everything that can be installed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(rename = "subpackage")]
    pub subpackages: Vec<Subpackage>,
    #[serde(default, rename = "module")]
    pub modules: Vec<Module>,
}

/// Files that are packaged together.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subpackage {
    pub name: String,
    pub only: Option<Destination>,
    /// The commands that `@TOOL@` stands for.
    #[serde(default)]
    pub tools: Vec<String>,
    pub files: Vec<Entry>,
}

/// What kind of place files are laid out for.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    /// A prefix that may be moved.
    Tree,
    /// A distribution's `/usr`.
    System,
}

/// Support for some hardware, in a loadable file of its own.
#[derive(Clone, Deserialize, Hash)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Module {
    pub name: String,
    #[serde(rename = "crate")]
    pub package: String,
    pub feature: Option<String>,
    pub summary: String,
    #[serde(default)]
    pub default: bool,
    architectures: Option<Vec<String>>,
    #[serde(default)]
    pub build_needs: Needs,
    #[serde(default)]
    pub needs: Needs,
}

/// Dependencies of a module, in the words of each kind of recipe.
#[derive(Clone, Default, Deserialize, Hash)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    pub debian: Vec<String>,
    pub rpm: Vec<String>,
}

/// One installed file, or one directory of them.
#[derive(Clone, Deserialize)]
pub struct Entry {
    pub to: String,
    #[serde(flatten)]
    pub source: Source,
}

/// Where an entry's contents come from.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Library(String),
    Generated(Generator),
    Manual(String),
    Copy(PathBuf),
    Config(PathBuf),
    Template(PathBuf),
    Link(PathBuf),
    #[serde(skip)]
    Module(Module),
    /// A template that also has the marks `@MODULE@` and `@SUMMARY@`.
    #[serde(skip)]
    ModuleTemplate(Module, PathBuf),
}

/// A part of this program that writes files.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generator {
    Headers,
    Archive,
    Notices,
    Tools,
}

impl Manifest {
    /// Reads the manifest of the sources at `root`.
    pub fn of(root: &Path) -> Result<Self> {
        let path = root.join("packaging/manifest.toml");
        Self::parse(&files::read_text(&path)?)
            .with_context(|| format!("{} is invalid", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let manifest: Self = toml::from_str(text)?;
        let mut taken: Vec<_> = manifest.subpackages.iter().map(|sub| &*sub.name).collect();
        taken.extend(["debuginfo", "site", "utils"].into_iter().chain(GROUPS));
        for module in &manifest.modules {
            module.check()?;
            let name = &*module.name;
            ensure!(!taken.contains(&name), "the name `{name}` is taken");
            taken.push(name);
        }
        Ok(manifest)
    }

    /// Names the modules that exist for `arch` and are not among `names`.
    pub fn report_left_out(&self, names: &[String], arch: &Arch) -> Result<()> {
        let chosen = self.choose(names)?;
        let is_chosen = |module: &Module| chosen.iter().any(|it| it.name == module.name);
        for module in self
            .modules
            .iter()
            .filter(|it| it.suits(arch) && !is_chosen(it))
        {
            let Module { name, summary, .. } = module;
            step(
                "Left out",
                format!("{summary}; add {name} to --modules for that"),
            );
        }
        Ok(())
    }

    /// The modules that `--modules` names.
    pub fn choose(&self, names: &[String]) -> Result<Vec<Module>> {
        let known: Vec<_> = self.modules.iter().map(|module| &*module.name).collect();
        let is_unknown = |name: &&String| !known.iter().chain(&GROUPS).any(|word| word == name);
        match (names.iter().find(is_unknown), known.join(", ")) {
            (None, _) => {}
            (Some(name), known) if known.is_empty() => {
                bail!("there is no module `{name}`: this version has no hardware modules")
            }
            (Some(name), known) => bail!("there is no module `{name}`; choose from {known}"),
        }
        let has = |word: &str| names.iter().any(|name| name == word);
        let is_wanted = |module: &&Module| {
            has("all") || has(&module.name) || (has("default") && module.default)
        };
        Ok(self.modules.iter().filter(is_wanted).cloned().collect())
    }
}

impl Module {
    /// These texts go into Tcl, Lua, control files and specs, which share no quoting.
    fn check(&self) -> Result<()> {
        let is_made_of = |text: &str, others: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
            !text.is_empty() && text.chars().all(is_allowed)
        };
        let name = &self.name;
        ensure!(
            is_made_of(name, "") && *name == name.to_lowercase(),
            "the module name {name:?} may hold only lower-case letters and digits"
        );
        for arch in self.architectures.iter().flatten() {
            ensure!(
                matrix::named(arch)?.name == *arch,
                "`{arch}` is Debian's name"
            );
        }
        ensure!(
            self.build_needs.debian.len() == self.build_needs.rpm.len(),
            "the build-needs of the module {name} must name the same things for debian and rpm"
        );
        let needs = [&self.build_needs, &self.needs].into_iter();
        let needs = needs.flat_map(|needs| needs.debian.iter().chain(&needs.rpm));
        for text in needs.chain([&self.summary]) {
            ensure!(
                is_made_of(text, " ()+,-./:=>_|"),
                "{text:?}, of the module {name}, may hold only letters, digits, spaces and \
                 ( ) + , - . / : = > _ |"
            );
        }
        Ok(())
    }

    /// Whether its hardware exists on `arch`.
    pub fn suits(&self, arch: &Arch) -> bool {
        let names = self.architectures.as_ref();
        names.is_none_or(|names| names.contains(&arch.name))
    }

    /// Its build dependencies, as packages of the build machine. One that is named after a program
    /// is not needed where that program is on `PATH`.
    pub fn build_packages(&self) -> impl Iterator<Item = Package<'_>> {
        let Needs { debian, rpm } = &self.build_needs;
        let pairs = debian.iter().zip(rpm);
        pairs.map(|(debian, rpm)| {
            let debian = debian.trim_end_matches(":native");
            Package::by_family(debian, rpm, rpm).providing(debian)
        })
    }

    /// The name of its loadable file.
    pub fn file_name(&self) -> String {
        format!("libuct_{}.so.0", self.name)
    }

    /// Its file, its add-on modulefiles, and its file for pkg-config.
    pub fn subpackages(&self) -> [Subpackage; 3] {
        let name = &self.name;
        let file = Entry {
            to: format!("@LIBDIR@/ucx/{}", self.file_name()),
            source: Source::Module(self.clone()),
        };
        let modulefile = |dir: &str, suffix: &str, template: &str| Entry {
            to: format!("share/{dir}/ucx-rs-{name}/@VERSION@{suffix}"),
            source: Source::ModuleTemplate(self.clone(), template.into()),
        };
        let modulefiles = vec![
            modulefile("modulefiles", "", "modulefiles/add-on.tcl.in"),
            modulefile("lmod", ".lua", "modulefiles/add-on.lua.in"),
        ];
        let pkg_config = Entry {
            to: format!("@LIBDIR@/pkgconfig/ucx-{name}.pc"),
            source: Source::ModuleTemplate(self.clone(), "packaging/files/ucx-module.pc.in".into()),
        };
        [
            (&**name, None, vec![file]),
            (name, Some(Destination::Tree), modulefiles),
            ("devel", None, vec![pkg_config]),
        ]
        .map(|(name, only, files)| {
            let name = name.to_owned();
            Subpackage {
                name,
                only,
                tools: Vec::new(),
                files,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_modules(modules: &[(&str, &str)]) -> Result<Manifest> {
        let entries = modules.iter().map(|(name, summary)| {
            let default = *name == "ib";
            format!("[[module]]\nname = {name:?}\ncrate = \"c\"\nsummary = {summary:?}\ndefault = {default}\n")
        });
        let core = "subpackage = [{ name = \"runtime\", files = [] }]\n".to_owned();
        Manifest::parse(&entries.fold(core, |text, entry| text + &entry))
    }

    fn chosen(names: &[&str]) -> Result<Vec<String>> {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let modules = with_modules(&[("ib", "RDMA"), ("cuda", "GPUs")])?.choose(&names)?;
        Ok(modules.into_iter().map(|module| module.name).collect())
    }

    #[test]
    fn modules_are_chosen_by_name_or_by_group() {
        assert!(chosen(&[]).unwrap().is_empty());
        assert_eq!(chosen(&["cuda"]).unwrap(), ["cuda"]);
        assert_eq!(chosen(&["all"]).unwrap(), ["ib", "cuda"]);
        assert_eq!(chosen(&["default"]).unwrap(), ["ib"]);
        assert!(chosen(&["none"]).unwrap().is_empty());
        let message = chosen(&["id"]).unwrap_err().to_string();
        assert!(message.contains("ib, cuda"));
    }

    #[test]
    fn a_module_that_would_break_a_recipe_is_refused() {
        for (bad, complaint) in [
            (("runtime", "RDMA"), "is taken"),
            (("i b", "RDMA"), "lower-case"),
            (("ib", "%(id)"), "may hold only"),
            (("ib", "[exit]"), "may hold only"),
        ] {
            let message = with_modules(&[bad]).err().unwrap().to_string();
            assert!(message.contains(complaint), "{message}");
        }
    }
}
