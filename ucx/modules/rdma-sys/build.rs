//! Translates rdma-core's headers, and compiles the functions that are inline there.

fn main() {
    println!("cargo::rerun-if-changed=src");
    #[cfg(feature = "rdma-core")]
    if let Err(reason) = rdma_core::build() {
        println!("cargo::error={reason}");
    }
}

#[cfg(feature = "rdma-core")]
mod rdma_core {
    use std::env;
    use std::process::Command;

    pub fn build() -> Result<(), String> {
        let (header, more, package) = match cfg!(feature = "rdmacm") {
            true => ("src/manager.h", Some("src/manager.c"), "librdmacm-dev"),
            false => ("src/calls.h", None, "libibverbs-dev"),
        };
        cc::Build::new()
            .file("src/calls.c")
            .files(more)
            .flag("-fvisibility=hidden")
            // A distribution's CFLAGS may ask for link-time optimisation, which rustc's link cannot do.
            .flag("-fno-lto")
            .try_compile("ucx_rdma_calls")
            .map_err(|error| {
                format!("cannot compile against rdma-core; install {package} or rdma-core-devel: {error}")
            })?;

        println!("cargo::rerun-if-env-changed=BINDGEN");
        let variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
        // Clang has no letters for the extensions of RISC-V.
        let target = variable("TARGET")?.replace("gc-", "-");
        let translated = Command::new(env::var_os("BINDGEN").unwrap_or("bindgen".into()))
            .args([header, "--no-layout-tests", "--no-doc-comments"])
            .args(["--with-derive-default", "--no-prepend-enum-name"])
            .args([
                "--allowlist-function",
                "ucx_.*",
                "--allowlist-type",
                "ibv_.*|ib_uverbs_query_port_flags",
            ])
            .args(["--allowlist-var", "ucx_.*|IBV_.*"])
            // Their private fields change with updates of glibc, and the module's bytes would too.
            .args(["--opaque-type", "__pthread_.*"])
            .args(["--output", &(variable("OUT_DIR")? + "/calls.rs")])
            .args(["--", "-target", &target, "-idirafter", "/usr/include"])
            .status()
            .map_err(|error| format!("cannot run bindgen; install it, or set BINDGEN: {error}"))?;
        match translated.success() {
            true => Ok(()),
            false => Err("bindgen cannot read rdma-core's headers; \
                          it needs libclang, from libclang-dev or clang-devel"
                .to_owned()),
        }
    }
}
