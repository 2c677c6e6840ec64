//! CPUs are recognised from their identifiers, and features and caches are read correctly.

use std::fs;

use ucx_arch::cpu::{Caches, Identifier, features};

fn x86(vendor: &[u8; 12], signature: u32) -> Identifier {
    Identifier::X86 {
        vendor: *vendor,
        signature,
    }
}

fn z(machine: &str) -> Identifier {
    Identifier::z(&format!(
        "Manufacturer:         IBM\nType:                 {machine}\nModel:                701\n"
    ))
}

#[test]
fn known_identifiers_have_names() {
    let amd = |signature| x86(b"AuthenticAMD", signature);
    let intel = |signature| x86(b"GenuineIntel", signature);
    let arm = Identifier::arm;
    let power = |pvr| Identifier::Power { pvr };
    let u74 = Identifier::RiscV {
        vendor: 0x489,
        architecture: 0x8000_0000_0000_0007,
    };
    for (identifier, vendor, model) in [
        (amd(0x0083_0f10), "AMD", "Rome"),
        (amd(0x00a0_0f11), "AMD", "Milan"),
        (amd(0x00a1_0f11), "AMD", "Genoa"),
        (amd(0x00a9_0f01), "AMD", "MI300A"),
        (amd(0x00aa_0f02), "AMD", "Bergamo"),
        (amd(0x00b0_0f21), "AMD", "Turin"),
        (amd(0x00b1_0f10), "AMD", "Turin"),
        (intel(0x0005_0654), "Intel", "Skylake"),
        (intel(0x0005_0657), "Intel", "Cascade Lake"),
        (intel(0x0006_06a6), "Intel", "Ice Lake"),
        (intel(0x0008_06f8), "Intel", "Sapphire Rapids"),
        (intel(0x000c_06f2), "Intel", "Emerald Rapids"),
        (intel(0x000a_06d1), "Intel", "Granite Rapids"),
        (arm(0x414f_d0c1, ""), "Arm", "Neoverse N1"),
        (arm(0x410f_d4f0, ""), "Arm", "Neoverse V2"),
        (arm(0x410f_d4f0, "jep106:036b:0241"), "NVIDIA", "Grace"),
        (arm(0x410f_d4f0, "jep106:0a16:0001"), "Arm", "Neoverse V2"),
        (arm(0x461f_0010, "35"), "Fujitsu", "A64FX"),
        (power(0x004d_0200), "IBM", "POWER8"),
        (power(0x004e_1200), "IBM", "POWER9"),
        (power(0x0080_0200), "IBM", "POWER10"),
        (u74, "SiFive", "7 series"),
        (z("2964"), "IBM", "z13"),
        (z("8561"), "IBM", "z15"),
        (z("3931"), "IBM", "z16"),
    ] {
        let names = (identifier.vendor(), identifier.model());
        assert_eq!(names, (Some(vendor), Some(model)), "{identifier}");
    }
}

#[test]
fn other_identifiers_are_shown_raw_and_not_guessed() {
    for (identifier, vendor, raw) in [
        (
            x86(b"GenuineIntel", 0x00a1_0f11),
            Some("Intel"),
            "GenuineIntel 0x00a10f11",
        ),
        (
            x86(b"Who\nKnows???", 0x0008_06f8),
            None,
            "Who\\nKnows??? 0x000806f8",
        ),
        (
            Identifier::arm(0x000f_0510, "jep106:"),
            None,
            "MIDR 0x000f0510",
        ),
        (
            Identifier::Power { pvr: 0x8040_0010 },
            None,
            "PVR 0x80400010",
        ),
        (z("1234"), Some("IBM"), "machine type 1234"),
        (z("none"), None, "unknown"),
    ] {
        assert_eq!((identifier.vendor(), identifier.model()), (vendor, None));
        assert_eq!(identifier.to_string(), raw);
    }
}

/// Each entry is a cache's type, level and size.
fn caches_listed_as(entries: &[[&str; 3]]) -> Caches {
    let directory = tempfile::tempdir().unwrap();
    for (index, entry) in entries.iter().enumerate() {
        let cache = directory.path().join(format!("index{index}"));
        fs::create_dir(&cache).unwrap();
        fs::write(cache.join("coherency_line_size"), "64\n").unwrap();
        for (file, text) in ["type", "level", "size"].into_iter().zip(entry) {
            fs::write(cache.join(file), format!("{text}\n")).unwrap();
        }
    }
    Caches::from_sysfs(directory.path().to_str().unwrap())
}

#[test]
fn data_caches_are_read_and_instruction_caches_ignored() {
    let caches = caches_listed_as(&[
        ["Data", "1", "48K"],
        ["Instruction", "1", "32K"],
        ["Unified", "2", "1024K"],
        ["Unified", "3", "32768K"],
    ]);
    assert_eq!(
        caches.levels,
        [Some(48 << 10), Some(1 << 20), Some(32 << 20), None]
    );
    assert_eq!(
        (caches.last_level(), caches.line),
        (Some(32 << 20), Some(64))
    );
}

#[test]
fn missing_or_senseless_caches_are_unknown() {
    let senseless = [
        ["Unified", "2", "0K"],
        ["Unified", "3", "lots"],
        ["Unified", "9", "1K"],
    ];
    assert_eq!(caches_listed_as(&senseless), Caches::default());
    assert_eq!(caches_listed_as(&[]).last_level(), None);
    assert_eq!(Caches::from_sysfs(&"long/".repeat(200)), Caches::default());
}

/// The standard library detects features on two architectures, a later generation's feature implies
/// the earlier ones, and `cargo xtask test` lists what an emulated CPU has and, after `-`, lacks.
#[test]
fn features_agree_with_other_evidence() {
    let listed = std::env::var("UCXRS_TEST_CPU_FEATURES").unwrap_or_default();
    let has = |name: &str| features().any(|feature| feature == name);
    #[cfg(backend = "x86_64")]
    {
        assert_eq!(has("avx2"), is_x86_feature_detected!("avx2"));
        assert_eq!(has("avx512f"), is_x86_feature_detected!("avx512f"));
        assert_eq!(has("avx512_vbmi2"), is_x86_feature_detected!("avx512vbmi2"));
        assert_eq!(has("erms"), is_x86_feature_detected!("ermsb"));
    }
    #[cfg(backend = "aarch64")]
    {
        assert_eq!(has("lse"), std::arch::is_aarch64_feature_detected!("lse"));
        assert_eq!(has("sve"), std::arch::is_aarch64_feature_detected!("sve"));
        assert_eq!(has("sve2"), std::arch::is_aarch64_feature_detected!("sve2"));
    }
    for entry in listed.split_whitespace() {
        let name = entry.trim_start_matches('-');
        assert_eq!(has(name), name == entry, "expected {entry}");
    }
    for (later, earlier) in [
        ("wide-sve", "sve"),
        ("arch_3_1", "arch_3_00"),
        ("arch_3_00", "arch_2_07"),
        ("vxe2", "vxe"),
        ("vxe", "vx"),
    ] {
        assert!(!has(later) || has(earlier), "{later} without {earlier}");
    }
}

#[test]
fn this_cpu_identifies_itself_in_its_own_architecture() {
    let identifier = Identifier::of_this_machine();
    let fits = match identifier {
        Identifier::X86 { .. } => cfg!(backend = "x86_64"),
        Identifier::Arm { .. } => cfg!(backend = "aarch64"),
        Identifier::Power { .. } => cfg!(backend = "ppc64"),
        Identifier::RiscV { .. } => cfg!(backend = "rv64"),
        Identifier::Z { .. } => cfg!(backend = "s390x"),
        // The others depend on the kernel, and emulators leave that out.
        Identifier::Unknown => !cfg!(any(backend = "x86_64", backend = "ppc64")),
    };
    assert!(fits, "{identifier}");
}
