//! `ucx_transferbench`: the bandwidth of many transfers that run at the same time.

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments = ucx_tools::parse_arguments(&[]);
    ucx_ucs::log::init();
    ucx_tools::finish("ucx_transferbench", ucx_transferbench::run(&arguments))
}
