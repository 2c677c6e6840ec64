//! Compiles the C-variadic exports, which stable Rust cannot define.

fn main() {
    let source = "src/ucs/variadic.c";
    println!("cargo::rerun-if-changed={source}");
    // A distribution's CFLAGS may ask for link-time optimisation, which rustc's link cannot do.
    cc::Build::new()
        .file(source)
        .flag("-fno-lto")
        .flag("-fvisibility=default")
        .compile("ucx_variadic");
}
