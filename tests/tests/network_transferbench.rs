//! Three ranks of `ucx_transferbench`, each in a network namespace of its own.

use ucx_tests::{Namespace, Run, prefix, skip, target_command};

/// Hosts 10.77.0.1 to 10.77.0.3, on a bridge in the last namespace.
fn hosts_on_a_switch() -> Result<Vec<Namespace>, String> {
    let (switch, mut hosts) = (Namespace::new()?, Vec::new());
    let bridge = switch.ip("link add name switch up type bridge");
    if !bridge.succeeded() {
        return Err(format!("cannot make a bridge: {}", bridge.stderr));
    }
    for rank in 0..3 {
        let host = switch.neighbour()?;
        switch.link(&host, &format!("wire{rank}"))?;
        switch
            .ip(&format!("link set dev wire{rank} master switch"))
            .success();
        host.ip(&format!(
            "address add 10.77.0.{}/24 dev wire{rank}",
            rank + 1
        ))
        .success();
        hosts.push(host);
    }
    hosts.push(switch);
    Ok(hosts)
}

#[test]
fn all_to_all_crosses_the_wires() {
    const BYTES: u64 = 1 << 20;
    let hosts = match hosts_on_a_switch() {
        Ok(hosts) => hosts,
        Err(reason) => return skip(&reason),
    };
    let ranks = [0, 1, 2].map(|rank| {
        let mut command = target_command(prefix().join("bin/ucx_transferbench"));
        let settings = "TB_NUM_RANKS=3 TB_MASTER_ADDR=10.77.0.1 NUM_WARMUPS=0 NUM_ITERATIONS=2 NUM_CPU_DEVICES=1 \
                        NUM_GPU_DEVICES=0 SHOW_DETAILS=1 UCX_TLS=posix,tcp,self";
        command
            .args(["a2a", &BYTES.to_string()])
            .envs(settings.split_whitespace().filter_map(|it| it.split_once('=')))
            .env("TB_RANK", rank.to_string());
        hosts[rank].enter(&command).start()
    });
    let [first, ..] = ranks.map(|rank| rank.finish_within(300).success());
    for (rank, host) in hosts[..3].iter().enumerate() {
        assert_eq!(
            first
                .stdout
                .matches(&format!("over tcp/wire{rank}"))
                .count(),
            2,
            "{first}"
        );
        assert!(host.bytes_sent(&format!("wire{rank}")) >= 4 * BYTES);
    }
}
