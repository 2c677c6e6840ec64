//! Each header works by itself, in C and in C++, and its macros do what clients expect.

use std::path::Path;
use std::process::Command;

use ucx_tests::{Library, Run, c_compiler, can_run, files_under, target_command};

use crate::interface::{Unit, dynamic_symbols, every_header, imports};

const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];
const C99: [&str; 2] = ["-xc", "-std=c99"];
const CXX: [&str; 2] = ["-xc++", "-std=c++11"];
const MACROS: &str = include_str!("macros.c");

fn each_header_compiles(compiler: impl Fn() -> Command, language: [&str; 2]) {
    let include = Library::ours().include();
    let unit = Unit::new(&include);
    let check = |source: &str| {
        let options = ["-fsyntax-only", "-H"];
        unit.compile(compiler().args(language).args(STRICT).args(options), source)
    };
    for header in files_under(&include) {
        let name = header.strip_prefix(&include).unwrap().display();
        let trace = check(&format!(
            "#include <{name}>\n#include <{name}>\nint not_empty;\n"
        ));

        // Upstream's headers, where they are installed, would fill a gap in ours unnoticed.
        let opened = trace
            .stderr
            .lines()
            .filter_map(|line| line.split_once(". "));
        for (_, path) in opened {
            let is_ucx = ["/ucp/", "/uct/", "/ucs/", "/ucm/"]
                .iter()
                .any(|directory| path.contains(directory));
            assert!(
                !is_ucx || Path::new(path).starts_with(&include),
                "{name} includes {path}"
            );
        }
    }
    check(MACROS);
}

#[test]
fn headers_are_c99() {
    each_header_compiles(c_compiler, C99);
}

#[test]
fn headers_are_cxx_to_gcc() {
    if can_run("g++") {
        each_header_compiles(|| Command::new("g++"), CXX);
    }
}

#[test]
fn headers_are_c99_and_cxx_to_clang() {
    if can_run("clang") {
        each_header_compiles(|| Command::new("clang"), C99);
        each_header_compiles(|| Command::new("clang"), CXX);
    }
}

#[test]
fn cxx_imports_the_names_that_c_does() {
    if !can_run("g++") {
        return;
    }
    let imports = imports();
    let mut source = every_header();
    for name in imports {
        source += &format!("auto use_{name} = &{name};\n");
    }
    let unit = Unit::new(&Library::ours().include());
    let object = unit.path("cxx.so");
    unit.compile(
        Command::new("g++")
            .args(CXX)
            .args(["-fPIC", "-shared", "-o"])
            .arg(&object),
        &source,
    );
    assert_eq!(&dynamic_symbols(&object, false), imports);
}

/// Runs the checks of `macros.c` on the headers in `include`.
pub fn check_macros(include: &Path) {
    let unit = Unit::new(include);
    let program = unit.path("macros");
    unit.compile(c_compiler().arg("-o").arg(&program), MACROS);
    target_command(program).run_within(60).success();
}

#[test]
fn macros_behave() {
    check_macros(&Library::ours().include());
}
