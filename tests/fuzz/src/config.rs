//! `ucx.conf`, and with it the syntax of every setting's value.

use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
use ucx_ucs::config::{Config, ConfigError, SETTINGS, flags};

fn read(text: &[u8]) -> Result<Config, ConfigError> {
    let file = memfd_create("ucx.conf", MemfdFlags::CLOEXEC).unwrap();
    assert_eq!(rustix::io::write(&file, text), Ok(text.len()));
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    Config::read(Some("APP"), Some(path.as_ref()))
}

fn printed(config: &Config) -> String {
    let mut text = Vec::new();
    config.print(&mut text, "", flags::CONFIG).unwrap();
    String::from_utf8(text).unwrap()
}

/// What is read prints as a file that reads the same, and a refusal is one line.
pub(crate) fn check(input: &[u8]) {
    match read(input) {
        Ok(config) => {
            let text = printed(&config);
            let again = read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}"));
            for (first, second) in text.lines().zip(printed(&again).lines()) {
                assert_eq!(first, second);
            }
        }
        Err(error) => assert_eq!(error.to_string().lines().count(), 1, "{error}"),
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let others = [
        "; a site's\n[fast]\nCPU vendor=*\nUCX_TLS=^sm,tcp # no\r\nAPP_UCX_LOG_FILE='a # b'\n",
        "UCX_RNDV_THRESH=intra:8K,inter:1.5M\nUCX_*_SNDBUF: \"inf\"\nUCX_TSL=all\n",
        "UCX_LOG_FILE=a#'\"\n",
        "UCX_TCP_PORT_RANGE=1024-2048\nUCX_TCP_KEEPIDLE=1.5m\nUCX_NET_DEVICES=^lo,mlx5_0:1\n",
    ];
    let defaults = Config::default();
    let line = |name| format!("UCX_{name}={}\n", defaults.value_of(name).unwrap());
    let lines = SETTINGS.iter().map(|setting| line(setting.name));
    let texts = lines.chain(others.map(str::to_owned));
    texts.map(String::into_bytes).collect()
}
