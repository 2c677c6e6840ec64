//! The names of server CPUs. They are only shown: behaviour follows features and cache sizes.

type Name = Option<&'static str>;

pub fn x86_vendor(vendor: &[u8; 12]) -> Name {
    Some(match vendor {
        b"AuthenticAMD" => "AMD",
        b"GenuineIntel" => "Intel",
        b"HygonGenuine" => "Hygon",
        b"CentaurHauls" | b"  Shanghai  " => "Zhaoxin",
        _ => return None,
    })
}

pub fn x86(vendor: &[u8; 12], signature: u32) -> Name {
    let field = |shift: u32, mask: u32| (signature >> shift) & mask;
    // The extended fields are zero wherever they do not apply.
    let family = field(8, 0xf) + field(20, 0xff);
    let model = (field(16, 0xf) << 4) | field(4, 0xf);
    match vendor {
        b"AuthenticAMD" => amd(family, model),
        b"GenuineIntel" if family == 6 => intel(model, field(0, 0xf)),
        _ => None,
    }
}

fn amd(family: u32, model: u32) -> Name {
    Some(match (family, model) {
        (0x17, 0x00..=0x0f) => "Naples",
        (0x17, 0x30..=0x3f) => "Rome",
        (0x19, 0x00..=0x0f) => "Milan",
        (0x19, 0x10..=0x1f) => "Genoa",
        (0x19, 0x90..=0x9f) => "MI300A",
        (0x19, 0xa0..=0xaf) => "Bergamo",
        (0x1a, 0x00..=0x1f) => "Turin",
        _ => return None,
    })
}

fn intel(model: u32, stepping: u32) -> Name {
    Some(match (model, stepping) {
        (0x2d, _) => "Sandy Bridge",
        (0x3e, _) => "Ivy Bridge",
        (0x3f, _) => "Haswell",
        (0x4f | 0x56, _) => "Broadwell",
        (0x55, 0..=4) => "Skylake",
        (0x55, 5..=7) => "Cascade Lake",
        (0x55, _) => "Cooper Lake",
        (0x6a | 0x6c, _) => "Ice Lake",
        (0x8f, _) => "Sapphire Rapids",
        (0xad | 0xae, _) => "Granite Rapids",
        (0xaf, _) => "Sierra Forest",
        (0xcf, _) => "Emerald Rapids",
        _ => return None,
    })
}

/// The vendor and name of a chip that is better known than the licensed core in it.
pub fn arm_chip(soc: Option<u32>) -> Option<(&'static str, &'static str)> {
    (soc == Some(0x036b_0241)).then_some(("NVIDIA", "Grace"))
}

pub fn arm_vendor(midr: u32) -> Name {
    Some(match midr >> 24 {
        0x41 => "Arm",
        0x43 => "Cavium",
        0x46 => "Fujitsu",
        0x48 => "HiSilicon",
        0x4e => "NVIDIA",
        0x51 => "Qualcomm",
        0x61 => "Apple",
        0xc0 => "Ampere",
        _ => return None,
    })
}

pub fn arm_core(midr: u32) -> Name {
    let (implementer, part) = (midr >> 24, (midr >> 4) & 0xfff);
    Some(match (implementer, part) {
        (0x41, 0xd03) => "Cortex-A53",
        (0x41, 0xd08) => "Cortex-A72",
        (0x41, 0xd0c) => "Neoverse N1",
        (0x41, 0xd40) => "Neoverse V1",
        (0x41, 0xd49) => "Neoverse N2",
        (0x41, 0xd4f) => "Neoverse V2",
        (0x41, 0xd84) => "Neoverse V3",
        (0x43, 0x0af) => "ThunderX2",
        (0x46, 0x001) => "A64FX",
        (0x46, 0x003) => "MONAKA",
        (0x48, 0xd01) => "Kunpeng 920",
        (0xc0, 0xac3 | 0xac4) => "AmpereOne",
        _ => return None,
    })
}

pub fn power(pvr: u32) -> Name {
    Some(match pvr >> 16 {
        0x39 | 0x3c | 0x44 => "PowerPC 970",
        0x3f | 0x4a => "POWER7",
        0x4b..=0x4d => "POWER8",
        0x4e => "POWER9",
        0x80 => "POWER10",
        0x82 => "POWER11",
        _ => return None,
    })
}

pub fn riscv_vendor(vendor: u64) -> Name {
    Some(match vendor {
        0x31e => "Andes",
        0x489 => "SiFive",
        0x5b7 => "T-Head",
        0x710 => "SpacemiT",
        _ => return None,
    })
}

pub fn riscv(vendor: u64, architecture: u64) -> Name {
    Some(match (vendor, architecture) {
        (0x489, 0x8000_0000_0000_0007) => "7 series",
        (0x710, 0x8000_0000_5800_0001) => "X60",
        _ => return None,
    })
}

pub fn z(machine: u16) -> Name {
    Some(match machine {
        2097 | 2098 => "z10",
        2817 | 2818 => "z196",
        2827 | 2828 => "zEC12",
        2964 | 2965 => "z13",
        3906 | 3907 => "z14",
        8561 | 8562 => "z15",
        3931 | 3932 => "z16",
        9175 | 9176 => "z17",
        _ => return None,
    })
}
