use std::fs;
use std::os::unix::fs::symlink;

use super::*;

/// Two sockets and a node without CPUs, numbered with a gap.
fn machine() -> (tempfile::TempDir, Topology) {
    let root = tempfile::tempdir().unwrap();
    let write = |directory: &str, files: &[(&str, &str)]| {
        let directory = root.path().join(directory);
        fs::create_dir_all(&directory).unwrap();
        for (name, text) in files {
            fs::write(directory.join(name), format!("{text}\n")).unwrap();
        }
        directory
    };
    for (id, cpus, row) in [
        (0, "0-1,4", "10 21 80"),
        (1, "2-3", "21 10 80"),
        (8, "", "80 80 10"),
    ] {
        let memory = format!("Node {id} MemTotal:       2048 kB\nNode {id} MemFree: 1 kB");
        let files = [("cpulist", cpus), ("distance", row), ("meminfo", &memory)];
        write(&format!("devices/system/node/node{id}"), &files);
    }
    let links = write("bus/pci/devices", &[]);
    let switch = "pci0000:00/0000:00:01.0/0000:01:00.0";
    for (path, node, lanes) in [
        ("pci0000:00/0000:00:01.0", "0", "8"),
        (&format!("{switch}/0000:02:00.0/0000:03:00.0"), "0", "16"),
        (&format!("{switch}/0000:02:00.0/0000:03:00.1"), "0", "16"),
        (&format!("{switch}/0000:02:01.0/0000:04:00.0"), "0", "16"),
        ("pci0000:00/0000:00:02.0/0000:05:00.0", "0", "4"),
        ("pci0000:40/0000:40:01.0/0000:41:00.0", "0", "16"),
        ("pci0000:80/0000:80:01.0/0000:81:00.0", "1", "16"),
        ("platform/soc/pci0001:00/0001:00:03.0", "-1", "0"),
    ] {
        let files = [
            ("numa_node", node),
            ("local_cpulist", "2-3"),
            ("current_link_width", lanes),
            ("current_link_speed", "2.5 GT/s PCIe"),
            ("max_link_speed", "16.0 GT/s PCIe"),
        ];
        let directory = write(&format!("devices/{path}"), &files);
        symlink(&directory, links.join(directory.file_name().unwrap())).unwrap();
    }
    let virtio = write("devices/platform/soc/pci0001:00/0001:00:03.0/virtio0", &[]);
    symlink(virtio, write("class/net/eth0", &[]).join("device")).unwrap();
    write("class/net/lo", &[]);
    let topology = Topology::at(root.path());
    (root, topology)
}

fn device(topology: &Topology, address: &str) -> PciDevice {
    topology.pci_device(address.parse().unwrap()).unwrap()
}

#[test]
fn nodes_have_their_cpus_memory_and_distances() {
    let (_root, topology) = machine();
    let nodes = topology.nodes();
    let outline: Vec<_> = nodes.iter().map(|n| (n.id, n.cpus.as_slice())).collect();
    assert_eq!(outline, [(0, &[0, 1, 4][..]), (1, &[2, 3]), (8, &[])]);
    assert_eq!(nodes[1].memory_bytes, Some(2 << 20));
    assert_eq!(
        [0, 2, 8].map(|id| nodes[1].distance_to(id)),
        [Some(21), None, Some(80)]
    );
}

#[test]
fn without_numa_there_is_one_node() {
    let nodes = Topology::at(tempfile::tempdir().unwrap().path()).nodes();
    assert_eq!(nodes.len(), 1);
    assert_eq!(nodes[0].cpus, allowed_cpus());
    assert_eq!(nodes[0].distance_to(0), Some(10));
}

#[test]
fn proximity_follows_the_tree_and_farther_costs_more() {
    let (_root, topology) = machine();
    let origin = device(&topology, "03:00.0");
    let mut latency = -1.0;
    for (address, expected) in [
        ("03:00.1", Proximity::Device),
        ("04:00.0", Proximity::Switch),
        ("05:00.0", Proximity::HostBridge),
        ("41:00.0", Proximity::Node),
        ("81:00.0", Proximity::System),
    ] {
        let other = device(&topology, address);
        assert_eq!(origin.proximity(&other), expected);
        assert_eq!(origin.distance(&other), other.distance(&origin));
        assert!(std::mem::replace(&mut latency, origin.distance(&other).latency) < latency);
    }
}

#[test]
fn the_slowest_link_on_the_way_sets_the_bandwidth() {
    let (_root, topology) = machine();
    let gigabytes = |address| {
        device(&topology, address)
            .bandwidth
            .map(|b| (b / 1e8).round() / 10.0)
    };
    assert_eq!(gigabytes("81:00.0"), Some(31.5));
    assert_eq!(gigabytes("03:00.0"), Some(15.8));
    assert_eq!(gigabytes("0001:00:03.0"), None);
}

#[test]
fn memory_is_as_far_as_the_mean_of_the_cpus() {
    let (_root, topology) = machine();
    let device = device(&topology, "81:00.0");
    let nanoseconds = |cpus| (topology.memory_distance(&device, cpus).latency * 1e9).round();
    assert_eq!(
        [&[2, 3][..], &[0], &[0, 2]].map(nanoseconds),
        [100.0, 210.0, 155.0]
    );
}

#[test]
fn a_class_entry_leads_to_the_pci_device_above_it() {
    let (_root, topology) = machine();
    let device = topology.class_device("net", "eth0").unwrap();
    assert_eq!(device.bus_id.to_string(), "0001:00:03.0");
    assert_eq!(
        (device.host_bridge.as_str(), device.numa_node),
        ("pci0001:00", None)
    );
    assert_eq!(topology.memory_distance(&device, &[0]), Distance::NONE);
    assert_eq!(topology.class_device("net", "lo"), None);
}

#[test]
fn addresses_and_lists_are_parsed_strictly() {
    let address = |text: &str| text.parse::<BusId>().ok().map(|id| id.to_string());
    assert_eq!(address("00000000:3B:00.0").unwrap(), "0000:3b:00.0");
    assert_eq!(address("10000:01:1f.7").unwrap(), "10000:01:1f.7");
    for wrong in [
        "",
        "pci0000:00",
        "0000:00:20.0",
        "0000:00:00.8",
        "0:0:0:0.0",
    ] {
        assert_eq!(address(wrong), None, "{wrong}");
    }
    assert_eq!(parse_cpu_list("8,0-2,1\n").unwrap(), [0, 1, 2, 8]);
    for wrong in ["3-1", "a", "1,,2", "0-99999999999"] {
        assert_eq!(parse_cpu_list(wrong), None, "{wrong}");
    }
}

#[test]
fn a_device_keeps_its_first_number_and_name() {
    let (_root, topology) = machine();
    let first = registry::register("mlx5_0", device(&topology, "03:00.0"));
    let second = registry::register("GPU0", device(&topology, "04:00.0"));
    assert_ne!(first, second);
    assert_eq!(
        registry::register("ib0", device(&topology, "03:00.0")),
        first
    );
    assert_eq!(
        [first, second, 255].map(registry::name),
        [c"mlx5_0", c"GPU0", c"<unknown>"]
    );
}

#[test]
fn nics_and_gpus_are_listed_once() {
    let (root, topology) = machine();
    let place = |bus_id: &str| root.path().join("bus/pci/devices").join(bus_id);
    for name in ["infiniband/mlx5_0", "net/ib0"] {
        let directory = root.path().join("class").join(name);
        fs::create_dir_all(&directory).unwrap();
        symlink(place("0000:03:00.0"), directory.join("device")).unwrap();
    }
    // A GPU of each vendor, a GPU's sound card, and the display of a management controller.
    for (bus_id, vendor, class) in [
        ("0000:81:00.0", "0x1002", "0x120000"),
        ("0000:04:00.0", "0x10de", "0x030200"),
        ("0000:05:00.0", "0x10de", "0x040300"),
        ("0000:41:00.0", "0x1a03", "0x030000"),
    ] {
        fs::write(place(bus_id).join("vendor"), vendor).unwrap();
        fs::write(place(bus_id).join("class"), class).unwrap();
    }
    let devices = topology.devices();
    let found: Vec<_> = devices
        .iter()
        .map(|(name, at)| (&**name, at.bus_id.bus))
        .collect();
    assert_eq!(
        found,
        [("mlx5_0", 3), ("eth0", 0), ("GPU0", 4), ("GPU1", 0x81)]
    );
}
