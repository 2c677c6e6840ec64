//! Finding a moved tree by pkg-config and by CMake.

use std::fs;
use std::path::Path;
use std::process::Command;

use ucx_tests::{Finished, Run, Traffic, can_run};

use crate::tree::{Tree, assert_exchanged_through, clean_command, exchange, exchange_source};

fn with_only_pkg_config_files_of(libraries: &Path, program: &str) -> Command {
    let mut command = clean_command(program);
    command.env("PKG_CONFIG_LIBDIR", libraries.join("pkgconfig"));
    command.env_remove("PKG_CONFIG_PATH");
    command
}

/// Builds the exchange program as a makefile would, and runs it.
pub fn check_pkg_config(tree: &Tree, libraries: &Path) {
    let program = tree.beside("by-pkg-config");
    // The shell reads the flags a second time, as under `make`, since spaces in them are escaped.
    let script = r#"eval "cc \"\$0\" -o \"\$1\" $(pkg-config --cflags --libs ucx)""#;
    let mut build = with_only_pkg_config_files_of(libraries, "sh");
    build
        .args(["-c", script])
        .arg(exchange_source())
        .arg(&program);
    build.run_within(60).success();
    let finished = exchange(&program)
        .env("LD_LIBRARY_PATH", libraries)
        .run_within(60);
    assert_exchanged_through(libraries, &finished);
}

fn configure(tree: &Tree, commands: &str) -> Finished {
    let project = tree.beside("project");
    fs::create_dir_all(&project).unwrap();
    let text = format!("cmake_minimum_required(VERSION 3.19)\nproject(client C)\n{commands}");
    fs::write(project.join("CMakeLists.txt"), text).unwrap();
    clean_command("cmake")
        .arg("-S")
        .arg(&project)
        .arg("-B")
        .arg(tree.beside("build"))
        .env("CMAKE_PREFIX_PATH", &tree.prefix)
        .env("EXCHANGE_SOURCE", exchange_source())
        .run_within(120)
}

/// Builds the exchange program in a CMake project that looks for the package twice, and runs it.
pub fn check_cmake(tree: &Tree, libraries: &Path) {
    let commands = r#"
        set(prefix "the project's own")
        find_package(ucx 1.13 REQUIRED)
        find_package(ucx REQUIRED)
        message(STATUS "${ucx_VERSION}|${UCX_LIBRARIES}|${UCX_INCLUDE_DIRS}|${prefix}")
        add_executable(exchange "$ENV{EXCHANGE_SOURCE}")
        target_link_libraries(exchange ucx::ucp ucx::uct ucx::ucs ucx::ucm)
    "#;
    let configured = configure(tree, commands).success();
    let (directory, prefix) = (libraries.display(), tree.prefix.display());
    let variables = format!("1.22.0|{directory}|{prefix}/include|the project's own");
    configured.assert_printed(&variables);

    let mut build = clean_command("cmake");
    build.arg("--build").arg(tree.beside("build"));
    build.run_within(120).success();
    let finished = exchange(&tree.beside("build/exchange")).run_within(60);
    assert_exchanged_through(libraries, &finished);
}

#[test]
fn pkg_config_builds_a_working_program() {
    if can_run("pkg-config") {
        let tree = Tree::moved();
        check_pkg_config(&tree, &tree.prefix.join("lib"));
    }
}

#[test]
fn the_installed_example_builds_and_runs_as_its_comment_says() {
    if !can_run("pkg-config") {
        return;
    }
    // The example's command does not quote pkg-config's output, so the path must have no space.
    let mut tree = Tree::moved();
    fs::rename(&tree.prefix, tree.beside("tree")).unwrap();
    tree.prefix = tree.beside("tree");
    let libraries = tree.prefix.join("lib");
    let examples = tree.prefix.join("share/doc/ucx-rs/examples");
    let source = fs::read_to_string(examples.join("hello.c")).unwrap();
    let script = source.lines().find_map(|line| line.strip_prefix(" *     "));
    for transport in ["posix", "tcp"] {
        let finished = with_only_pkg_config_files_of(&libraries, "sh")
            .args(["-c", script.expect("the comment has a command")])
            .current_dir(&examples)
            .env("LD_LIBRARY_PATH", &libraries)
            .envs([("UCX_TLS", transport), ("UCX_LOG_LEVEL", "info")])
            .run_within(60)
            .success();
        assert_eq!(finished.stdout, "received \"Hello, UCX\"\n");
        Traffic::assert_carried(transport, 11, &finished.stderr);
    }
}

#[test]
fn pkg_config_gives_the_api_level_and_the_libraries_of_each_layer() {
    if !can_run("pkg-config") {
        return;
    }
    let tree = Tree::moved();
    let ask = |question: &str, package: &str| {
        let mut command = with_only_pkg_config_files_of(&tree.prefix.join("lib"), "pkg-config");
        let answer = command.args([question, package]).run_within(60).success();
        answer.stdout.trim().to_owned()
    };
    for (package, libraries) in [
        ("ucx", "-lucp -luct -lucs -lucm"),
        ("ucx-uct", "-luct -lucs -lucm"),
        ("ucx-ucs", "-lucs -lucm"),
    ] {
        assert_eq!(ask("--libs-only-l", package), libraries);
        assert_eq!(ask("--modversion", package), "1.22.0");
    }
}

#[test]
fn cmake_finds_the_package_twice_and_builds_a_working_program() {
    if can_run("cmake") {
        let tree = Tree::moved();
        check_cmake(&tree, &tree.prefix.join("lib"));
    }
}

#[test]
fn cmake_accepts_exactly_the_versions_that_the_api_level_satisfies() {
    if !can_run("cmake") {
        return;
    }
    let tree = Tree::moved();
    for (request, is_satisfied) in [
        ("1.22.0 EXACT", true),
        ("1.9", true),
        ("1.10...1.22", true),
        ("1.21 EXACT", false),
        ("1.23", false),
        ("1.10...1.21", false),
        ("1.10...<1.22", false),
    ] {
        let place = r#"PATHS "$ENV{CMAKE_PREFIX_PATH}" NO_DEFAULT_PATH"#;
        let find = format!("find_package(ucx {request} REQUIRED {place})");
        let finished = configure(&tree, &find);
        assert_eq!(finished.succeeded(), is_satisfied, "{request}: {finished}");
        let was_considered = finished.stderr.contains("version: 1.22.0");
        assert!(is_satisfied || was_considered, "{request}: {finished}");
    }
}
