//! `cargo xtask install` and its options, and what the commands refuse.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use ucx_tests::{Finished, Run, can_run, files_under, prefix, xtask};

use crate::build_systems::{check_cmake, check_pkg_config};
use crate::tree::{Tree, exchange, exchange_source};

fn install(prefix: &Path, options: &[&str]) -> Finished {
    let mut command = xtask(&["install", "--profile=dev", "--modules=none", "--prefix"]);
    command.arg(prefix).args(options).run_within(1800)
}

#[test]
fn every_module_is_installed_by_default() {
    let tree = Tree::absent();
    let mut command = xtask(&["install", "--profile=dev", "--prefix"]);
    let finished = command.arg(&tree.prefix).run_within(1800).success();
    assert!(!finished.stderr.contains("Left out"));
    let has_gpus = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    let gpus = ["cuda", "rocm"].into_iter().filter(|_| has_gpus);
    for name in gpus.chain(["ib", "rdmacm"]) {
        let file = tree.prefix.join(format!("lib/ucx/libuct_{name}.so.0"));
        assert!(file.exists(), "there is no {}", file.display());
    }
}

#[test]
fn installing_again_keeps_edited_settings_and_repairs_the_rest() {
    let tree = Tree::absent();
    let first = install(&tree.prefix, &[]).success();
    first.assert_logged("Left out InfiniBand and RoCE; add ib to --modules");
    let [settings, header, licence] = [
        "etc/ucx/ucx.conf",
        "include/ucp/api/ucp.h",
        "share/doc/ucx-rs/LICENSE",
    ]
    .map(|path| tree.prefix.join(path));
    let original_header = fs::read(&header).unwrap();
    let untouched = licence.metadata().unwrap().ino();
    fs::write(&settings, "UCX_TLS=tcp\n").unwrap();
    fs::write(&header, "").unwrap();

    install(&tree.prefix, &[]).success();
    assert_eq!(fs::read_to_string(&settings).unwrap(), "UCX_TLS=tcp\n");
    assert!(fs::read(&header).unwrap() == original_header);
    assert_eq!(licence.metadata().unwrap().ino(), untouched);
}

#[test]
fn a_staged_tree_with_a_multiarch_libdir_works_where_it_lands() {
    if !can_run("pkg-config") || !can_run("cmake") {
        return;
    }
    let triplet = Command::new("cc").arg("-print-multiarch").run_within(60);
    let libdir = match triplet.stdout.trim() {
        "" => "lib64".to_owned(),
        triplet => format!("lib/{triplet}"),
    };
    let tree = Tree::absent();
    let (prefix, destdir) = (tree.beside("never made"), tree.beside("stage"));
    install(
        &prefix,
        &["--libdir", &libdir, "--destdir", destdir.to_str().unwrap()],
    )
    .success();
    assert!(!prefix.exists());

    fs::rename(
        destdir.join(prefix.strip_prefix("/").unwrap()),
        &tree.prefix,
    )
    .unwrap();
    check_pkg_config(&tree, &tree.prefix.join(&libdir));
    check_cmake(&tree, &tree.prefix.join(&libdir));
}

#[test]
fn the_static_library_shows_only_the_interface_and_works() {
    let tree = Tree::absent();
    install(&tree.prefix, &["--static"]).success();
    let archive = tree.prefix.join("lib/libucp.a");
    let mut nm = Command::new("nm");
    nm.args(["--extern-only", "--defined-only", "--format=just-symbols"]);
    let symbols = nm.arg(&archive).run_within(60).success().stdout;
    // Upstream exports these names too.
    let others = ["__ucs_async_poll_missed", "void_class", "void_init"];
    let is_interface = |name: &str| name.starts_with("uc") || others.contains(&name);
    assert!(symbols.lines().all(is_interface), "{symbols}");

    let options = ["-l:libucp.a", "-lpthread", "-ldl", "-lm"];
    let program = tree.build(&exchange_source(), &options);
    let finished = exchange(&program).run_within(120).success();
    finished.assert_printed("checked bytes");
}

#[test]
fn every_tool_has_a_manual_page_and_completions_with_its_flags() {
    let tree = Tree::moved();
    for tool in fs::read_dir(tree.prefix.join("bin")).unwrap() {
        let tool = tool.unwrap().path();
        let name = tool.file_name().unwrap().to_str().unwrap();
        let read = |path: String| fs::read_to_string(tree.prefix.join("share").join(path)).unwrap();
        let page = read(format!("man/man1/{name}.1")).replace('\\', "");
        let bash = read(format!("bash-completion/completions/{name}"));
        let zsh = read(format!("zsh/site-functions/_{name}"));
        let help = Command::new(&tool).arg("-h").run_within(60).success();
        let starts = help
            .stdout
            .lines()
            .filter_map(|line| line.trim().split([' ', ',', '[']).next());
        let flags: Vec<_> = starts
            .filter(|word| word.starts_with('-') && word.len() > 1)
            .collect();
        assert!(flags.len() > 1, "{help}");
        for flag in flags {
            assert!(
                [&page, &bash, &zsh].iter().all(|text| text.contains(flag)),
                "{name} {flag}"
            );
        }
    }
}

#[test]
fn the_installed_pages_link_only_to_installed_files() {
    let mut pages = files_under(&prefix().join("share/doc/ucx-rs"));
    pages.retain(|page| page.extension().is_some_and(|it| it == "md"));
    assert!(pages.len() > 10);
    for page in pages {
        for link in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            let is_there = target.contains("://") || page.parent().unwrap().join(target).exists();
            assert!(is_there, "{page:?} links to {target}");
        }
    }
}

#[test]
fn another_ucx_is_not_overwritten() {
    let tree = Tree::absent();
    let library = tree.prefix.join("lib/libucp.so.0");
    fs::create_dir_all(tree.prefix.join("lib")).unwrap();
    fs::write(&library, "upstream").unwrap();
    install(&tree.prefix, &[]).assert_refused("holds another UCX");
    assert_eq!(fs::read_to_string(library).unwrap(), "upstream");
}

#[test]
fn bad_options_are_refused_and_nothing_is_written() {
    let tree = Tree::absent();
    for (options, complaint) in [
        (["--arch", "vax"], "unknown architecture `vax`"),
        (["--libdir", "../lib"], "inside the prefix"),
        (["--glibc", "2.17"], "the oldest supported is 2.28"),
        (["--glibc", "new"], "such as 2.28"),
        (
            ["--modules", "carrier-pigeon"],
            "no module `carrier-pigeon`",
        ),
    ] {
        install(&tree.prefix, &options).assert_refused(complaint);
    }
    for (options, complaint) in [
        (["--arch", "s390x,vax"], "unknown architecture `vax`"),
        (["--format", "msi"], "possible values: site, deb"),
        (["--modules", "abacus"], "no module `abacus`"),
    ] {
        let mut dist = xtask(&["dist", "--out"]);
        dist.arg(&tree.prefix).args(options);
        dist.run_within(600).assert_refused(complaint);
    }
    assert!(!tree.prefix.exists());

    fs::write(&tree.prefix, "").unwrap();
    install(&tree.prefix, &[]).assert_refused("not a directory");
}
