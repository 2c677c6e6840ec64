//! Chooses the backend, and compiles from C what this Rust compiler cannot express.
//!
//! Nothing is run on the target, so cross builds need no emulator.

use std::env;

fn main() {
    autocfg::rerun_path("build.rs");
    autocfg::emit_possibility("has_inline_asm");
    let all = r#""x86_64", "aarch64", "ppc64", "rv64", "s390x", "generic""#;
    println!("cargo::rustc-check-cfg=cfg(backend, values({all}))");

    let backend = backend();
    println!("cargo::rustc-cfg=backend=\"{backend}\"");
    match backend {
        "ppc64" => {
            compile("vector_copy", "vector_copy.c", &["-mcpu=power8", "-mvsx"]);
            if has_inline_asm() {
                autocfg::emit("has_inline_asm");
            } else {
                compile("instructions", "ppc64/instructions.c", &[]);
            }
        }
        "s390x" => compile("vector_copy", "vector_copy.c", &["-march=z13"]),
        _ => {}
    }
}

fn backend() -> &'static str {
    let target = |key| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    // The backends assume 64-bit pointers, which x32 and its like do not have.
    if env::var_os("CARGO_FEATURE_GENERIC").is_some() || target("POINTER_WIDTH") != "64" {
        return "generic";
    }
    match target("ARCH").as_str() {
        "x86_64" => "x86_64",
        "aarch64" => "aarch64",
        "powerpc64" => "ppc64",
        "riscv64" => "rv64",
        "s390x" => "s390x",
        _ => "generic",
    }
}

fn has_inline_asm() -> bool {
    let probe = r#"#![no_std] pub fn probe() { unsafe { core::arch::asm!("sync") } }"#;
    autocfg::new().probe_raw(probe).is_ok()
}

fn compile(name: &str, source: &str, flags: &[&str]) {
    let path = format!("src/backend/{source}");
    autocfg::rerun_path(&path);
    let mut build = cc::Build::new();
    // A distribution's CFLAGS may ask for link-time optimisation, which rustc's link cannot do.
    for flag in flags.iter().chain(&["-fno-builtin", "-fno-lto"]) {
        build.flag(flag);
    }
    build
        .file(path)
        .opt_level(2)
        .compile(&format!("ucx_arch_{name}"));
}
