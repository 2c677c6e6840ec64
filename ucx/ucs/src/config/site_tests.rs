//! A site's settings for upstream's UCX keep their meaning, or draw a warning.

use std::path::Path;

use super::resolve::Resolved;
use super::source::Assignment;
use super::tests::{assignments_of, printed, refusal, variable, with};
use super::warning::Kind;
use super::*;

/// The configuration and the visible warnings.
fn outcome(assignments: &[Assignment]) -> (Config, Vec<String>) {
    let mut resolved = Resolved::new(assignments, Some("MPI"));
    resolved.add_other_names(assignments, Some("MPI"));
    assert_eq!(resolved.errors, []);
    resolved.warnings.retain(|it| it.kind != Kind::Harmless);
    let causes = resolved.warnings.into_iter().map(|it| it.cause);
    (resolved.config, causes.collect())
}

/// `variables` has spaces between its `NAME=value` pairs, and no `UCX_`.
fn environment(variables: &str) -> Vec<Assignment> {
    let pairs = variables.split(' ').filter_map(|it| it.split_once('='));
    (pairs.map(|(name, value)| variable(&format!("UCX_{name}"), value))).collect()
}

#[test]
fn each_transports_form_sets_our_setting() {
    let prefixes = "RC RC_VERBS RC_MLX5 DC DC_MLX5 UD UD_VERBS UD_MLX5 SRD GGA_MLX5 *_MLX5";
    for prefix in prefixes.split(' ') {
        let settings = "SL=3 TRAFFIC_CLASS=106 PKEY=0x8002 HOP_LIMIT=9 IS_GLOBAL=y \
                        ROCE_SUBNETS=10.0.0.0/8 RX_QUEUE_LEN=77 TX_QUEUE_LEN=78";
        for (stem, value) in settings.split(' ').filter_map(|it| it.split_once('=')) {
            let expected = with(&format!("IB_{stem}"), value);
            assert_ne!(expected, Config::default());
            assert_eq!(with(&format!("{prefix}_{stem}"), value), expected);
        }
    }
    for (form, own) in [
        ("RC_MLX5_TIMEOUT", "RC_TIMEOUT"),
        ("DC_MLX5_RETRY_COUNT", "RC_RETRY_COUNT"),
        ("RC_VERBS_MAX_NUM_EPS", "RC_MAX_NUM_EPS"),
        ("MAX_NUM_EPS", "RC_MAX_NUM_EPS"),
        ("UD_MLX5_TIMEOUT", "UD_TIMEOUT"),
        ("IB_RCACHE_MAX_SIZE", "RCACHE_MAX_SIZE"),
    ] {
        assert_eq!(with(form, "3"), with(own, "3"), "{form}");
    }
    assert_eq!(with("UD_VERBS_MAX_NUM_EPS", "3"), Config::default());
    assert!(refusal("RC_SL", "16").starts_with("UCX_RC_SL=16: for UCX_IB_SL, "));
}

#[test]
fn forms_that_disagree_have_one_winner_and_a_warning() {
    for (variables, level, loser) in [
        ("RC_SL=1 IB_SL=2", 1, Some("UCX_IB_SL=2")),
        ("RC_MLX5_SL=1 RC_SL=2", 1, Some("UCX_RC_SL=2")),
        ("IB_SL=1 UD_SL=2", 1, Some("UCX_UD_SL=2")),
        ("TLS=ud IB_SL=1 UD_SL=2", 2, Some("UCX_IB_SL=1")),
        ("RC_SL=0x1 UD_SL=1", 1, None),
        ("RC_VERBS_SL=auto UD_MLX5_SL=2", 2, None),
    ] {
        let (config, warnings) = outcome(&environment(variables));
        assert_eq!(config.ib_sl.0, Some(level), "{variables}");
        let losers: Vec<_> = warnings.iter().flat_map(|w| w.split(' ').next()).collect();
        assert_eq!(losers, Vec::from_iter(loser), "{variables}");
    }
    let overridden = [assignments_of("UCX_RC_MLX5_SL=1"), environment("IB_SL=2")];
    assert_eq!(outcome(&overridden.concat()).0.ib_sl.0, Some(2));
}

#[test]
fn upstreams_printed_defaults_mean_ours() {
    let printed = "UCX_RC_VERBS_RETRY_COUNT=7\nUCX_UD_MLX5_RX_QUEUE_LEN=4096\n\
                   UCX_TCP_KEEPIDLE=10000000.00us\nUCX_SELF_MAX_SHORT (deprecated)";
    let resolved = Resolved::new(&assignments_of(printed), None);
    assert_eq!(resolved.config, Config::default());
    assert_eq!(with("RC_RETRY_COUNT", "7").rc_retry_count.0, Some(7));
    assert!(with("TCP_KEEPIDLE", "10s").tcp_keepidle.0.is_some());
}

#[test]
fn an_ignored_setting_warns_only_if_it_matters() {
    for loud in "RC_MLX5_REVERSE_SL=3 ATOMIC_MODE=cpu *_LID_PATH_BITS=1".split(' ') {
        let (_, warnings) = outcome(&environment(loud));
        let expected = format!("UCX_{loud} has no effect in this implementation");
        assert_eq!(warnings, [expected]);
    }
    let quiet = "RC_FENCE=Auto IB_ETH_DGID_CHECK=yes RDMA_CM_TIMEOUT=10s MEM_LOG_LEVEL=error \
                 SEG_SIZE=junk MEMTYPE_CACHE=n CUDA_COPY_BW=1GBs";
    assert_eq!(outcome(&environment(quiet)).1, [""; 0]);
    let reset = [
        assignments_of("UCX_ATOMIC_MODE=cpu"),
        environment("ATOMIC_MODE=guess"),
    ];
    assert_eq!(outcome(&reset.concat()).1, [""; 0]);
}

#[test]
fn odd_values_with_a_clear_meaning_are_accepted() {
    for (name, value, meaning) in [
        ("MAX_RNDV_RAILS", "inf", "inf"),
        ("MAX_RNDV_RAILS", "-1", "inf"),
        ("MAX_RNDV_RAILS", "0x10", "16"),
        ("TCP_KEEPCNT", "99999999999999999999", "inf"),
        ("TCP_SNDBUF", "0x400", "1K"),
        ("TCP_SNDBUF", "-1", "inf"),
        ("TCP_PORT_RANGE", "40000-70000", "40000-65535"),
        ("IB_PKEY", "0X8001", "32769"),
        ("IB_RX_QUEUE_LEN", "100000", "65535"),
        ("RC_RETRY_COUNT", "inf", "7"),
        ("TLS", "^sm,^tcp", "^sm,tcp"),
        ("TLS", "all,^tcp", "^tcp"),
        ("NET_DEVICES", "^", "all"),
        ("NET_DEVICES", "", ""),
        ("TCP_AF_PRIO", "", ""),
        ("SOCKADDR_TLS_PRIORITY", "", ""),
        (
            "IB_ROCE_SUBNETS",
            "^1.0.0.0/8,^2.0.0.0/8",
            "^1.0.0.0/8,2.0.0.0/8",
        ),
        ("LOG_LEVEL", "data", "DATA"),
        ("LOG_LEVEL", "TRACE_POLL", "POLL"),
    ] {
        assert_eq!(
            with(name, value).value_of(name).unwrap(),
            meaning,
            "{name}={value}"
        );
    }
    assert!(!with("NET_DEVICES", "").net_devices.allows("lo"));
    for (name, value) in [
        ("IB_SL", "inf"),
        ("IB_PKEY", "0x18001"),
        ("IB_GID_INDEX", "0x"),
        ("MAX_RNDV_RAILS", "3x"),
        ("RNDV_THRESH", ""),
        ("TLS", "^all"),
    ] {
        assert!(refusal(name, value).starts_with(&format!("UCX_{name}={value}: ")));
    }
}

#[test]
fn the_registration_cache_can_be_turned_off() {
    for (variables, limit) in [
        ("RCACHE_ENABLE=n RCACHE_MAX_SIZE=1K", 0),
        ("RCACHE_ENABLE=try RCACHE_MAX_SIZE=1K", 1024),
        ("RCACHE_ENABLE=y", usize::MAX),
    ] {
        assert_eq!(outcome(&environment(variables)).0.rcache_limit(), limit);
    }
}

#[test]
fn what_was_set_is_printed_with_the_value_in_force() {
    let (mut config, _) = outcome(&environment("RC_SL=1 TM_THRESH=5 TSL=x"));
    config.modify("SEG_SIZE", "3M").unwrap();
    config.modify("IB_SL", "2").unwrap();
    let error = config.modify("SEG_SIZE", "junk").unwrap_err();
    assert!(!error.is_unknown_name() && error.to_string().starts_with("UCX_SEG_SIZE=junk: "));
    let text = printed(&config, flags::CONFIG);
    let end = "\nUCX_RC_SL=2\nUCX_SEG_SIZE=3M\nUCX_TM_THRESH=5\n";
    assert!(text.ends_with(end), "{text}");
}

#[test]
fn an_untrusted_source_names_no_path_under_any_name() {
    let site = assignments_of("UCX_MODULE_DIR=/site");
    for line in [
        "UCX_LOG_FILE=/x",
        "UCX_MODULE_DIR=stdout",
        "MPI_UCX_MODULE_DIR=.",
        "UCX_M*LE_DI?=.",
    ] {
        let mut untrusted = assignments_of(line);
        untrusted[0].is_trusted = false;
        let (config, warnings) = outcome(&[site.clone(), untrusted].concat());
        assert_eq!(config, with("MODULE_DIR", "/site"), "{line}");
        assert!(matches!(&warnings[..], [only] if only.contains("may not name a path")));
    }
}

#[test]
fn another_programs_variable_or_an_unreadable_file_is_skipped() {
    let mut warnings = Vec::new();
    let text = "export OMPI_MCA_pml=ucx\nexport UCX_TLS=tcp";
    let read = file::parse(Path::new("f"), text, &mut warnings).unwrap();
    assert_eq!(outcome(&read).0, with("TLS", "tcp"));
    // Root can read any file, but not a directory.
    assert!(
        file::read(Path::new("/"), &mut warnings)
            .unwrap()
            .is_empty()
    );
    assert_eq!(warnings[0].cause, "f:1: OMPI_MCA_PML is not a setting");
    assert!(warnings[1].cause.starts_with("/ is skipped: "));
}
