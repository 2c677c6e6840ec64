//! What it costs to make an object.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use serde_json::Value;

pub struct Cost {
    resident_bytes: usize,
    descriptors: usize,
    milliseconds: f64,
}

impl Cost {
    pub fn of<T>(make: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let (memory, open, start) = (resident_bytes(), descriptors(), Instant::now());
        let made = make()?;
        let cost = Self {
            milliseconds: start.elapsed().as_secs_f64() * 1e3,
            resident_bytes: resident_bytes().saturating_sub(memory),
            descriptors: descriptors().saturating_sub(open),
        };
        Ok((made, cost))
    }

    pub fn text(&self) -> String {
        format!(
            "# memory: {:.2}MB, file descriptors: {}\n# create time: {:.3} ms\n#\n",
            self.resident_bytes as f64 / f64::from(1 << 20),
            self.descriptors,
            self.milliseconds
        )
    }

    pub fn add_to(&self, mut object: Value) -> Value {
        object["memory_bytes"] = self.resident_bytes.into();
        object["file_descriptors"] = self.descriptors.into();
        object["create_time_ms"] = self.milliseconds.into();
        object
    }
}

fn resident_bytes() -> usize {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok());
    pages.unwrap_or(0) * ucx_ucs::process::page_size()
}

fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)
}
