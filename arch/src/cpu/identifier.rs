//! The numbers by which a CPU identifies itself. All kinds exist in every build, so that any
//! machine can decode, and test, another's.

use core::fmt;

use super::models;

/// What a CPU says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identifier {
    /// An x86 CPU.
    X86 {
        /// The text in CPUID leaf 0.
        vendor: [u8; 12],
        /// EAX of CPUID leaf 1.
        signature: u32,
    },
    /// A 64-bit Arm CPU.
    Arm {
        /// The register `MIDR_EL1`, which names the core's design.
        midr: u32,
        /// The chip around the core, where firmware names it: see [`Identifier::arm`].
        soc: Option<u32>,
    },
    /// A Power CPU.
    Power {
        /// The processor version register.
        pvr: u32,
    },
    /// A RISC-V CPU.
    RiscV {
        /// The register `mvendorid`.
        vendor: u64,
        /// The register `marchid`.
        architecture: u64,
    },
    /// An IBM Z or LinuxONE machine.
    Z {
        /// The four-digit machine type.
        machine: u16,
    },
    /// The CPU or the kernel does not say.
    Unknown,
}

impl Identifier {
    /// Asks the CPU that runs this thread.
    pub fn of_this_machine() -> Self {
        crate::backend::cpu::identify()
    }

    /// From `MIDR_EL1` and the text of `/sys/devices/soc0/soc_id`, which firmware that follows the
    /// SMC Calling Convention gives as `jep106:MAKER:CHIP`.
    pub fn arm(midr: u32, soc_id: &str) -> Self {
        let soc = || {
            let (maker, chip) = soc_id.strip_prefix("jep106:")?.split_once(':')?;
            let hex = |digits| u16::from_str_radix(digits, 16).ok().map(u32::from);
            Some((hex(maker)? << 16) | hex(chip)?)
        };
        Self::Arm { midr, soc: soc() }
    }

    /// From the text of `/proc/sysinfo` on IBM Z.
    pub fn z(sysinfo: &str) -> Self {
        let machine = sysinfo.lines().find_map(|line| line.strip_prefix("Type:"));
        let machine = machine.and_then(|digits| digits.trim().parse().ok());
        machine.map_or(Self::Unknown, |machine| Self::Z { machine })
    }

    /// Who made the CPU, if that is known.
    pub fn vendor(&self) -> Option<&'static str> {
        match *self {
            Self::X86 { vendor, .. } => models::x86_vendor(&vendor),
            Self::Arm { midr, soc } => models::arm_chip(soc)
                .map(|(vendor, _)| vendor)
                .or(models::arm_vendor(midr)),
            Self::Power { pvr } => models::power(pvr).and(Some("IBM")),
            Self::RiscV { vendor, .. } => models::riscv_vendor(vendor),
            Self::Z { .. } => Some("IBM"),
            Self::Unknown => None,
        }
    }

    /// The CPU's usual name, if that is known.
    pub fn model(&self) -> Option<&'static str> {
        match *self {
            Self::X86 { vendor, signature } => models::x86(&vendor, signature),
            Self::Arm { midr, soc } => models::arm_chip(soc)
                .map(|(_, model)| model)
                .or(models::arm_core(midr)),
            Self::Power { pvr } => models::power(pvr),
            Self::RiscV {
                vendor,
                architecture,
            } => models::riscv(vendor, architecture),
            Self::Z { machine } => models::z(machine),
            Self::Unknown => None,
        }
    }
}

/// The raw numbers, which identify a CPU that has no name here.
impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::X86 { vendor, signature } => {
                write!(f, "{} {signature:#010x}", vendor.escape_ascii())
            }
            Self::Arm { midr, soc: None } => write!(f, "MIDR {midr:#010x}"),
            Self::Arm {
                midr,
                soc: Some(soc),
            } => write!(f, "MIDR {midr:#010x}, SoC {soc:#010x}"),
            Self::Power { pvr } => write!(f, "PVR {pvr:#010x}"),
            Self::RiscV {
                vendor,
                architecture,
            } => write!(f, "mvendorid {vendor:#x}, marchid {architecture:#x}"),
            Self::Z { machine } => write!(f, "machine type {machine}"),
            Self::Unknown => f.write_str("unknown"),
        }
    }
}
