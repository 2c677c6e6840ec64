//! The conformance suite with its buffers on the fake GPUs, for each pair of memory types.

use std::path::PathBuf;
use std::sync::LazyLock;

use ucx_tests::gpu::{Rig, conformance_program};
use ucx_tests::{CProgram, Library, Outcome, Traffic, short};

/// The topics of `tests/conformance` that move data, and touch their buffers only through mem*().
const TOPICS: &str = include_str!("../../gpu/suite/topics.txt");

static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let add = |program: CProgram, topic| program.source(format!("tests/conformance/{topic}.c"));
    let program = conformance_program("conformance-gpu");
    TOPICS.lines().fold(program, add).build(&Library::ours())
});

/// A run, and what its GPUs carried.
struct Carried {
    payload: u64,
    copy: Traffic,
    ipc: Traffic,
}

/// `way` is the vendor, the transport and any further `NAME=VALUE` settings.
fn run(way: &str, pair: &str, topics: &str) -> Carried {
    let [vendor, transport, settings @ ..] = &way.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{way} names no transport");
    };
    let mut command = Rig::get().command(&*PROGRAM);
    command.args(["--transport", transport, "--short"]);
    command.args(topics.split_whitespace()).envs([
        ("CONFORMANCE_VENDOR", *vendor),
        ("CONFORMANCE_MEMORY", pair),
        ("UCX_TLS", &format!("{transport},cma,{vendor}")),
        ("UCX_LOG_LEVEL", "info"),
    ]);
    command.envs(settings.iter().filter_map(|it| it.split_once('=')));
    let outcome = Outcome::in_private(&mut command);
    let over = |name| Traffic::over(&format!("{vendor}_{name}"), &outcome.finished.stderr);
    Carried {
        payload: outcome.payload,
        copy: over("copy"),
        ipc: over("ipc"),
    }
}

/// Runs a pair one way in the short form, and in the full form every way.
fn conform(pair: &str, usual_way: &str) {
    let every_way = ["cuda", "rocm"].into_iter().flat_map(|vendor| {
        let routes = [
            "self",
            "posix",
            "tcp",
            "posix UCX_RNDV_THRESH=0",
            "posix UCX_RNDV_THRESH=inf",
        ];
        routes.map(|route| format!("{vendor} {route}"))
    });
    let others = every_way.filter(|way| !short() && way != usual_way);
    for way in [usual_way.to_owned()].into_iter().chain(others) {
        let Carried { payload, copy, ipc } = run(&way, pair, TOPICS);
        let by_gpus = copy.sent + copy.received + ipc.sent + ipc.received;
        match pair.contains("device") || pair.contains("managed") {
            true => assert!(by_gpus > payload / 4, "{way}: {by_gpus} of {payload} bytes"),
            false => assert_eq!(by_gpus, 0, "{way}"),
        }
        if pair == "device,device" && !way.contains("self") {
            assert!(ipc.single_copy > 0, "{way}");
        }
    }
}

macro_rules! pairs {
    ($($name:ident: $pair:literal, $way:literal;)*) => {$(
        #[test]
        fn $name() {
            conform($pair, $way);
        }
    )*};
}

pairs! {
    host_and_pinned: "host,pinned", "rocm posix FAKE_HIP_VERSION=5";
    host_and_device: "host,device", "cuda posix";
    host_and_managed: "host,managed", "rocm self";
    device_and_host: "device,host", "rocm tcp";
    device_and_device: "device,device", "cuda posix UCX_RNDV_THRESH=0";
    device_and_managed: "device,managed", "cuda self";
    managed_and_host: "managed,host", "cuda posix UCX_RNDV_THRESH=inf";
    managed_and_device: "managed,device", "rocm posix FAKE_HIP_VERSION=5";
    managed_and_managed: "managed,managed", "cuda tcp";
}

#[test]
fn the_cases_about_devices() {
    let ways = [
        "cuda self",
        "cuda posix",
        "cuda tcp UCX_GPU_STAGING_SIZE=64K",
        "rocm posix",
        "rocm posix FAKE_HIP_VERSION=5",
    ];
    for way in ways {
        let carried = run(way, "device,device", "devices");
        assert_eq!(carried.ipc.single_copy > 0, way != "cuda self", "{way}");
    }
}

const MANY: &str = "devices.many_allocations_are_on_their_way_at_once";

#[test]
fn long_messages_between_devices_take_one_copy_and_few_mappings() {
    // Up to eight copies are under way, and one more is waited for.
    let way = "cuda posix UCX_GPU_IPC_CACHE=3 FAKE_GPU_MOST_IMPORTS=12";
    let Carried { payload, copy, ipc } = run(way, "device,device", MANY);
    assert_eq!(
        (ipc.sent, ipc.single_copy, copy.workers),
        (payload, payload, 0)
    );
}

#[test]
fn each_vendors_cache_of_mappings_can_be_turned_off() {
    // With the cache, the fake driver would end the process at the tenth mapping.
    for way in [
        "cuda posix UCX_CUDA_IPC_CACHE=n FAKE_GPU_MOST_IMPORTS=9",
        "rocm posix UCX_ROCM_IPC_CACHE_IPC_HANDLES=n FAKE_GPU_MOST_IMPORTS=9",
    ] {
        let Carried { payload, ipc, .. } = run(way, "device,device", MANY);
        assert_eq!(ipc.single_copy, payload, "{way}");
    }
}

#[test]
fn an_idle_mapping_gives_way_to_one_that_it_hinders() {
    let case = "devices.a_new_allocation_lies_beside_a_freed_one";
    let Carried { payload, ipc, .. } = run("cuda posix FAKE_GPU_CLASHES=1", "device,device", case);
    assert_eq!(ipc.single_copy, payload);
}

#[test]
fn without_a_mapping_the_data_goes_through_the_host() {
    for way in [
        "cuda posix FAKE_GPU_NO_IMPORTS=1",
        "cuda posix UCX_TLS=posix,cuda_copy",
    ] {
        let topics = format!("{MANY} one_sided.put_and_get");
        let Carried { payload, copy, ipc } = run(way, "device,device", &topics);
        assert!(
            ipc.workers == 0 && copy.received >= payload,
            "{way}: {copy:?}"
        );
    }
}
