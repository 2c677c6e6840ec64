//! The facts about a machine on which a section of `ucx.conf` can depend.

use std::fs;

use ucx_arch::cpu::Identifier;

use crate::glob;

/// What a condition asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fact {
    Vendor,
    Model,
    Product,
}

/// The key of each condition, in capitals.
pub(super) const KEYS: [(&str, Fact); 3] = [
    ("CPU VENDOR", Fact::Vendor),
    ("CPU MODEL", Fact::Model),
    ("PRODUCT NAME", Fact::Product),
];

/// The DMI product name.
pub fn product_name() -> Option<String> {
    let name = fs::read_to_string("/sys/devices/virtual/dmi/id/product_name").ok()?;
    Some(name.trim().to_owned())
}

/// Whether the fact matches `pattern` on this machine.
pub(super) fn holds_here(fact: Fact, pattern: &str) -> bool {
    match fact {
        Fact::Product => any_matches(pattern, [product_name().as_deref(), None]),
        _ => holds_for(Identifier::of_this_machine(), fact, pattern),
    }
}

/// Matches our name for the CPU, and upstream's, which sites' files use.
fn holds_for(cpu: Identifier, fact: Fact, pattern: &str) -> bool {
    let (vendor, model) = (cpu.vendor(), cpu.model());
    let upstream_vendor = match (cpu, vendor) {
        (_, Some("Fujitsu")) => Some("Fujitsu ARM"),
        (_, Some("NVIDIA")) => None,
        (Identifier::Arm { .. }, _) => Some("Generic ARM"),
        (Identifier::Power { .. }, _) => Some("Generic PPC"),
        (Identifier::RiscV { .. }, _) => Some("Generic RV64G"),
        _ => None,
    };
    let upstream_model = match (cpu, model) {
        (_, Some("Cascade Lake" | "Cooper Lake")) => Some("Skylake"),
        (_, Some("A64FX")) => Some("FUJITSU-A64FX"),
        (_, Some("MONAKA")) => Some("FUJITSU-MONAKA"),
        (_, Some("Grace" | "Vera")) => None,
        (Identifier::Arm { .. }, _) => Some("ARM 64-bit"),
        (Identifier::RiscV { .. }, _) => Some("RV64G"),
        _ => None,
    };
    match fact {
        Fact::Vendor => any_matches(pattern, [vendor, upstream_vendor]),
        _ => any_matches(pattern, [model, upstream_model]),
    }
}

/// Whether this machine's CPU has a vendor, by our name for it or upstream's.
pub fn cpu_vendor_is(name: &str) -> bool {
    holds_here(Fact::Vendor, name)
}

/// The same for a model.
pub fn cpu_model_is(name: &str) -> bool {
    holds_here(Fact::Model, name)
}

/// Letter case and spaces do not count, so `Icelake` matches `Ice Lake`.
fn any_matches(pattern: &str, [name, other]: [Option<&str>; 2]) -> bool {
    let plain = |text: &str| text.to_lowercase().replace(char::is_whitespace, "");
    let mut names = [name.unwrap_or("unknown")].into_iter().chain(other);
    names.any(|name| glob::matches(&plain(pattern), &plain(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_matches_our_name_and_upstreams() {
        let intel = |signature| Identifier::X86 {
            vendor: *b"GenuineIntel",
            signature,
        };
        let a64fx = Identifier::arm(0x461f_0010, "");
        let grace = Identifier::arm(0x410f_d4f0, "jep106:036b:0241");
        for (cpu, fact, yes, no) in [
            (intel(0x606a6), Fact::Vendor, "intel|I*|*", "AMD|Int|"),
            (intel(0x606a6), Fact::Model, "Icelake|ICE LAKE", "Skylake"),
            (intel(0x50657), Fact::Model, "Cascade Lake|Skylake", "Milan"),
            (a64fx, Fact::Vendor, "Fujitsu|Fujitsu ARM", "Generic ARM"),
            (a64fx, Fact::Model, "A64FX|FUJITSU-A64FX", "FUJITSU-MONAKA"),
            (grace, Fact::Vendor, "Nvidia", "Generic ARM"),
            (grace, Fact::Model, "Grace|[f-h]race", "Vera|ARM 64-bit"),
            (Identifier::Unknown, Fact::Model, "unknown|*", "Grace"),
        ] {
            for (patterns, expected) in [(yes, true), (no, false)] {
                for pattern in patterns.split('|') {
                    assert_eq!(holds_for(cpu, fact, pattern), expected, "{pattern}");
                }
            }
        }
    }
}
