//! The tests of upstream's Java and Go bindings, from its source release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use ucx_tests::{Library, Run, can_run, directory_or_skip, files_under, scratch};

use crate::host::{Host, over_each_transport};

const JUNIT: &str = "/usr/share/java/junit4.jar";

/// One test imports this class of cuDF, and calls it only where there is a GPU.
const CUDF_STAND_IN: &str = "package ai.rapids.cudf;
    public class Cuda {
        public static void setDevice(int device) { throw new UnsupportedOperationException(); }
        public static void deviceSynchronize() { throw new UnsupportedOperationException(); }
    }";

fn files_ending(directory: &Path, suffix: &str) -> Vec<PathBuf> {
    let mut files = files_under(directory);
    files.retain(|file| file.to_string_lossy().ends_with(suffix));
    files
}

/// Returns a class path with the binding, its native library and its tests. That library includes
/// headers that upstream does not install, so it is built against the source, as the released one is.
fn build_jucx(source: &Path, library: &Library) -> PathBuf {
    let (classes, binding) = (scratch("jucx"), source.join("bindings/java/src"));
    let stand_in = classes.join("Cuda.java");
    fs::write(&stand_in, CUDF_STAND_IN).unwrap();
    Command::new("javac")
        .args(["-nowarn", "-cp", JUNIT, "-d", ".", "-h", "."])
        .args(files_ending(&binding, ".java"))
        .arg(stand_in)
        .current_dir(&classes)
        .run()
        .success();

    let properties = Command::new("java")
        .args(["-XshowSettings:properties", "-version"])
        .run();
    let property = |name: &str| {
        let rest = properties.stderr.split(&format!("{name} = ")).nth(1);
        rest.and_then(|rest| rest.lines().next()).unwrap()
    };
    let jni = Path::new(property("java.home")).join("include");
    let mut compiler = Command::new("g++");
    compiler.args(["-w", "-shared", "-fPIC", "-std=gnu++98", "-I."]);
    for headers in [
        jni.join("linux"),
        jni,
        source.join("src"),
        library.include(),
    ] {
        compiler.arg("-I").arg(headers);
    }
    compiler
        .args(files_ending(&binding, ".cc"))
        .arg("-L")
        .arg(library.lib())
        .args(["-lucp", "-lucs", "-o"])
        .arg(format!("libjucx_{}.so", property("os.arch")))
        .current_dir(&classes)
        .run()
        .success();
    classes
}

fn java(host: &Host) {
    static CLASSES: OnceLock<PathBuf> = OnceLock::new();
    let Some(source) = directory_or_skip("UCXRS_TEST_UPSTREAM_SOURCE") else {
        return;
    };
    if !can_run("javac") || !can_run("g++") {
        return;
    }
    let classes = CLASSES.get_or_init(|| build_jucx(&source, &host.library));
    let tests = "Context Worker Memory Request Listener Endpoint".split(' ');
    let finished = host
        .command("java")
        .arg("-cp")
        .arg(std::env::join_paths([classes, Path::new(JUNIT)]).unwrap())
        .arg("org.junit.runner.JUnitCore")
        .args(tests.map(|name| format!("org.openucx.jucx.Ucp{name}Test")))
        .run()
        .success();
    finished.assert_printed("OK (31 tests)");
    host.assert_carried(10_000, &finished.stderr);
}

/// Unlike the Java binding, this one needs only the installed headers.
fn build_go_tests(source: &Path, library: &Library) -> PathBuf {
    let (directory, binding) = (scratch("goucx"), source.join("bindings/go"));
    Command::new("go")
        .args(["test", "-c", "-vet=off", "-o"])
        .arg(directory.join("tests"))
        .current_dir(binding.join("tests"))
        .envs([("GO111MODULE", "off"), ("CGO_LDFLAGS", "-lucp -lucs")])
        .env("GOPATH", binding)
        .env("GOCACHE", directory.join("cache"))
        .env("CPATH", library.include())
        .env("LIBRARY_PATH", library.lib())
        .env("LD_LIBRARY_PATH", library.lib())
        .run()
        .success();
    directory.join("tests")
}

fn go(host: &Host) {
    static TESTS: OnceLock<PathBuf> = OnceLock::new();
    let Some(source) = directory_or_skip("UCXRS_TEST_UPSTREAM_SOURCE") else {
        return;
    };
    if !can_run("go") {
        return;
    }
    let tests = TESTS.get_or_init(|| build_go_tests(&source, &host.library));
    let finished = host.command(tests).arg("-test.v").run().success();
    assert_eq!(finished.stdout.matches("--- PASS").count(), 7, "{finished}");
    host.assert_carried(1, &finished.stderr);
}

over_each_transport!(java, go);
