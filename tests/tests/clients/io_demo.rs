//! Upstream's `io_demo`, a storage client and server that check every byte.

use ucx_tests::{Run, directory_or_skip};

use crate::host::{ADDRESS, Host, over_each_transport};

const OPERATIONS: u64 = 100;
const LEAST_SIZE: u64 = 1000;

fn run(host: &Host, options: &str) {
    let Some(upstream) = directory_or_skip("UCXRS_TEST_UPSTREAM") else {
        return;
    };
    let io_demo = || {
        let mut command = host.command(upstream.join("bin/io_demo"));
        command.args(format!("-q -p 1337 -d {LEAST_SIZE}:1000000 -k 65536").split(' '));
        command.args(options.split_whitespace());
        command
    };
    let server = io_demo().start();
    server.await_printed("started listener");
    let client = io_demo()
        .args(format!("-o read,write -w 8 -t inf -n inf -i {OPERATIONS} {ADDRESS}").split(' '))
        .run()
        .success();
    client.assert_printed("Client exit with status 'OK'");
    host.assert_carried(OPERATIONS * LEAST_SIZE, &client.stderr);
}

fn tagged(host: &Host) {
    run(host, "");
}

fn active_messages(host: &Host) {
    run(host, "-A");
}

fn registered_buffers(host: &Host) {
    run(host, "-A -z");
}

over_each_transport!(tagged, active_messages, registered_buffers);
