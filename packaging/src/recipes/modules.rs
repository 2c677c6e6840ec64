//! What the recipes say of each hardware module.

use crate::install::Module;
use crate::matrix;

/// The build profile that switches a module, as a restriction in `debian/control`.
fn restriction(module: &Module) -> String {
    match module.default {
        true => format!("!pkg.ucx-rs.no-{}", module.name),
        false => format!("pkg.ucx-rs.{}", module.name),
    }
}

/// The build profile that makes Debian's recipe build a module, or leave it out.
pub fn debian_profile(module: &Module, is_wanted: bool) -> Option<String> {
    (module.default != is_wanted).then(|| restriction(module).replace('!', ""))
}

pub fn debian_needs(modules: &[Module]) -> String {
    let mut text = String::new();
    for module in modules {
        for need in &module.build_needs.debian {
            text += &format!(" {need} <{} !pkg.ucx-rs.prebuilt>,\n", restriction(module));
        }
    }
    text
}

/// Switching from UCX removes its modules, so ours must come along.
pub fn debian_recommends(modules: &[Module]) -> String {
    let recommended = modules.iter().filter(|module| module.default);
    let names: Vec<_> = recommended
        .map(|module| format!("ucx-rs-{} <{}>", module.name, restriction(module)))
        .collect();
    match names.as_slice() {
        [] => String::new(),
        _ => format!("Recommends: {}\n", names.join(", ")),
    }
}

pub fn debian_packages(modules: &[Module]) -> String {
    let mut architectures: Vec<_> = matrix::all().iter().map(|arch| &*arch.debian).collect();
    architectures.sort_unstable();
    let architectures = architectures.join(" ");
    let stanza = |module: &Module| {
        let (Module { name, summary, .. }, restriction) = (module, restriction(module));
        format!(
            "
Package: ucx-rs-{name}
Architecture: {architectures}
Multi-Arch: same
Build-Profiles: <{restriction}>
Depends: libucx-rs0 (= ${{binary:Version}}), ${{misc:Depends}}, ${{shlibs:Depends}}
Description: UCX-compatible communication library - {name} module
 ucx-rs is an independent implementation of the UCX interface, which MPI
 libraries use to pass messages.
 .
 This package adds support for {summary}.
"
        )
    };
    modules.iter().map(stanza).collect()
}

pub fn rpm_packages(modules: &[Module]) -> String {
    let section = |module: &Module| {
        let Module { name, summary, .. } = module;
        let (switch, recommendation) = match module.default {
            true => ("bcond_without", "Supplements:    %{runtime}%{?_isa}\n"),
            false => ("bcond_with", ""),
        };
        let needs = module.build_needs.rpm.iter();
        let needs: String = needs
            .map(|need| format!("BuildRequires:  {need}\n"))
            .collect();
        format!(
            "%{switch} {name}
%if %{{with {name}}}
%global modules %{{?modules}} {name}
%package {name}
Summary:        The {name} module of ucx-rs
%if %{{without prebuilt}}
{needs}%endif
Requires:       %{{runtime}}%{{?_isa}} = %{{version}}-%{{release}}
{recommendation}
%description {name}
Support for {summary} in ucx-rs.

%files {name} -f staged/{name}.files
%endif
"
        )
    };
    modules.iter().map(section).collect()
}
