//! Where the library takes code and paths from, and what it does with a broken module.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use ucx_module::{Module, VERSION};
use ucx_tests::{Run, c_compiler, emulated, skip};

use crate::tree::{Tree, clean_command, exchange};

/// Builds `libuct_ib.so.0`, whose entry returns `table`.
fn build_module(directory: &Path, table: &str) {
    let source = directory.join("module.c");
    fs::create_dir_all(directory).unwrap();
    let size = size_of::<Module>();
    let text = format!(
        "static int start(void) {{ return 0; }}\n\
         struct {{ unsigned size, version; int (*start)(void); void *tables[16]; }}\n\
         no_start = {{{size}, {VERSION}}}, no_transport = {{{size}, {VERSION}, start}};\n\
         void *ucx_rs_module(void) {{ return {table}; }}\n"
    );
    fs::write(&source, text).unwrap();
    let mut compiler = c_compiler();
    compiler.args(["-shared", "-fPIC"]).arg(source).arg("-o");
    (compiler
        .arg(directory.join("libuct_ib.so.0"))
        .run_within(60))
    .success();
}

#[test]
fn a_job_goes_on_without_a_module_that_lacks_a_table() {
    let tree = Tree::moved();
    let program = tree.build_exchange();
    let _ = fs::remove_file(tree.prefix.join("lib/ucx/libuct_ib.so.0"));
    for (table, reason) in [
        ("0", "has no table"),
        ("&no_start", "has a null function"),
        ("&no_transport", "lacks the table"),
    ] {
        build_module(&tree.beside("modules"), table);
        let mut job = exchange(&program);
        job.env("LD_LIBRARY_PATH", tree.prefix.join("lib"));
        job.env("UCX_MODULE_DIR", tree.beside("modules"));
        let finished = job.env("UCX_TLS", "sm,rc").run_within(60).success();
        let warning = format!("libuct_ib.so.0 {reason}");
        finished.assert_logged(&warning);
    }
}

#[test]
fn a_tool_outside_its_tree_takes_nothing_from_its_grandparent_directory() {
    let tree = Tree::moved();
    build_module(&tree.prefix.join("lib/ucx"), "0");
    fs::write(tree.prefix.join("etc/ucx/ucx.conf"), "UCX_TLS=self\n").unwrap();
    let uses_the_tree = |program| {
        let mut info = clean_command(tree.prefix.join(program));
        let report = info.args(["-d", "-c"]).run_within(60).success().stdout;
        ["site software/lib/ucx/libuct_ib", "UCX_TLS=self"].map(|sign| report.contains(sign))
    };
    assert_eq!(uses_the_tree("bin/ucx_info"), [true; 2]);
    let place = |path| tree.prefix.join(path);
    fs::hard_link(place("bin/ucx_info"), place("etc/ucx_info")).unwrap();
    assert_eq!(uses_the_tree("etc/ucx_info"), [false; 2]);
    // Like /tmp.
    fs::set_permissions(&tree.prefix, Permissions::from_mode(0o1777)).unwrap();
    assert_eq!(uses_the_tree("bin/ucx_info"), [false; 2]);
}

#[test]
fn a_privileged_program_takes_no_path_from_its_caller() {
    let tree = Tree::moved();
    let program = tree.prefix.join("bin/ucx_info");
    if emulated() || chown(&program, None, Some(65534)).is_err() {
        return skip("a setgid program needs root, and no emulator");
    }
    fs::set_permissions(&program, Permissions::from_mode(0o2755)).unwrap();
    let mut info = clean_command(&program);
    // The loader ignores this variable in a privileged process.
    let auxv = info.arg("-v").env("LD_SHOW_AUXV", "1").run_within(60);
    if auxv.stdout.contains("AT_PAGESZ") {
        return skip("this file system or container ignores the setgid bit");
    }

    let directory = tree.beside("");
    fs::write(directory.join("ucx.conf"), "UCX_TLS=self\n").unwrap();
    let mut info = clean_command(&program);
    info.arg("-c").current_dir(&directory);
    for variable in ["HOME", "UCX_CONFIG_DIR", "UCX_MODULE_DIR"] {
        info.env(variable, &directory);
    }
    let finished = info.env("UCX_LOG_FILE", "log").run_within(60).success();
    for line in "UCX_LOG_FILE= UCX_MODULE_DIR= UCX_TLS=all UCX_NET_DEVICES=lo".split(' ') {
        assert!(finished.stdout.lines().any(|it| it == line), "{finished}");
    }
    let warnings = finished.stderr.matches("a privileged process").count();
    assert_eq!(warnings, 2, "{finished}");
}
