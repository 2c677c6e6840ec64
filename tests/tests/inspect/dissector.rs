//! The Wireshark dissector, against the codec's definitions and against real traffic.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use ucx_tests::{Run, can_run, prefix, repository};

use crate::job::{JOB, command, eventually, namespace};

fn dissector() -> PathBuf {
    prefix().join("share/ucx-rs/wireshark/ucx-rs.lua")
}

/// The dissector's row for a line such as `Copy { send: u64, len: Option<usize> } = 8,`.
fn row_of(variant: &str) -> Option<String> {
    let (name, rest) = variant.trim().split_once(" {")?;
    let (fields, kind) = rest.strip_suffix(',')?.split_once("} = ")?;
    let fields = fields
        .split(',')
        .filter_map(|it| it.trim().split_once(": "));
    let fields = fields.map(|(field, kind)| match field {
        "msg" => format!(" {}", name.to_lowercase()),
        _ => format!(
            " {field}{}",
            if kind.starts_with("Option") { "?" } else { "" }
        ),
    });
    Some(format!(
        "[{kind}] = \"{name}{}\",",
        String::from_iter(fields)
    ))
}

#[test]
fn it_has_the_messages_and_the_version_of_the_codec() {
    let read = |path| fs::read_to_string(repository().join("ucx").join(path)).unwrap();
    let lua = fs::read_to_string(dissector()).unwrap();
    let sources = [
        "ucp/src/proto/header.rs",
        "uct/src/md/rma/mod.rs",
        "uct/src/transports/idle.rs",
    ];
    let sources = sources.map(read).concat();
    let ours = lua.lines().map(str::trim).filter(|it| it.starts_with('['));
    assert_eq!(
        Vec::from_iter(ours),
        Vec::from_iter(sources.lines().filter_map(row_of))
    );

    let version = lua
        .lines()
        .find_map(|it| it.strip_prefix("local WIRE_VERSION = "));
    assert!(
        read("uct/src/address.rs").contains(&format!("WIRE_VERSION: u8 = {};", version.unwrap()))
    );
}

#[test]
fn tshark_decodes_a_job() {
    let Some(namespace) = namespace().filter(|_| can_run("tshark")) else {
        return;
    };
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("job.pcapng");
    let mut dumpcap = namespace.command("dumpcap");
    let capture = dumpcap
        .args(["-q", "-i", "lo", "-f", "tcp", "-B", "32", "-w"])
        .arg(&file)
        .start();
    capture.await_logged("File: ");
    command(&namespace, &JOB, &["UCX_TLS=tcp"])
        .arg("exit")
        .run()
        .success();

    let decoded = |filter: &str, field: &str| {
        // It loads no script as root.
        let mut tshark = Command::new("unshare");
        tshark
            .args([
                "--user",
                "tshark",
                "-n",
                "-o",
                "tcp.try_heuristic_first:true",
                "-r",
            ])
            .arg(&file);
        tshark.arg(format!("-Xlua_script:{}", dissector().display()));
        let output = tshark
            .args(["-Y", filter, "-Tfields", "-e", field])
            .run()
            .stdout;
        Vec::from_iter(
            output
                .split([',', '\n'])
                .filter(|it| !it.is_empty())
                .map(str::to_owned),
        )
    };
    let names = eventually(|| match decoded("ucx", "ucx.message") {
        names if names.contains(&"Goodbye".into()) => Ok(names),
        names => Err(format!("{names:?}")),
    });
    kill_process(Pid::from_raw(capture.id() as i32).unwrap(), Signal::INT).unwrap();
    capture.finish().success();

    let count = |name: &str| names.iter().filter(|&it| it == name).count();
    let once = [
        "TagRts",
        "Rndv Rtr",
        "Rndv Data",
        "Rma Put",
        "Rma Get",
        "Rma Data",
        "Rma Post",
    ];
    assert_eq!(
        (count("Tag"), once.map(count), count("Malformed")),
        (101, [1; 7], 0),
        "{names:?}"
    );
    assert!(count("Hello") >= 2 && count("Bulk") > 0, "{names:?}");
    assert_eq!(decoded("ucx.tag == 0x12", "ucx.len"), ["1048576"]);
    // With any field of the wrong width, the rest of its message would count as data.
    let lengths = decoded("ucx", "ucx.data_len");
    let payload: u64 = lengths.iter().map(|it| it.parse::<u64>().unwrap()).sum();
    assert_eq!(payload, 800 + 1000 + (1 << 20) + 65 + 2000);
}
