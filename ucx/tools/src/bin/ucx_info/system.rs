//! `-s`: the CPU and its clock.

use std::io::{self, Write};

use ucx_arch::clock;
use ucx_arch::cpu::{self, Caches, Identifier};

pub fn print(out: &mut dyn Write) -> io::Result<()> {
    let megahertz = clock::ticks_per_second() as f64 / 1e6;
    writeln!(out, "# Timer frequency: {megahertz:.3} MHz")?;
    writeln!(out, "# Timer source: {}", clock::source())?;

    let identifier = Identifier::of_this_machine();
    let [vendor, model] =
        [identifier.vendor(), identifier.model()].map(|name| name.unwrap_or("unknown"));
    writeln!(out, "# CPU vendor: {vendor}")?;
    writeln!(out, "# CPU model: {model}")?;
    let product = ucx_ucs::config::product_name();
    writeln!(
        out,
        "# Product name: {}",
        product.as_deref().unwrap_or("unknown")
    )?;
    writeln!(out, "# CPU identifier: {identifier}")?;
    let features: Vec<_> = cpu::features().collect();
    let features = if features.is_empty() {
        "none".to_owned()
    } else {
        features.join(" ")
    };
    writeln!(out, "# CPU features: {features}")?;
    writeln!(out, "# CPU backend: {}", ucx_arch::BACKEND)?;

    let caches = Caches::of_this_machine();
    for (level, size) in (1..).zip(caches.levels) {
        if let Some(size) = size {
            writeln!(out, "# L{level} cache: {} KiB", size >> 10)?;
        }
    }
    if let Some(line) = caches.line {
        writeln!(out, "# Cache line: {line} bytes")?;
    }
    Ok(())
}
