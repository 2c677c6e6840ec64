//! Finding the devices that move data.

use super::{PciDevice, Topology, attribute};

/// NVIDIA and AMD.
const GPU_VENDORS: [&str; 2] = ["0x10de", "0x1002"];
/// Display controllers and processing accelerators.
const GPU_CLASSES: [&str; 2] = ["0x03", "0x12"];

impl Topology {
    /// The HCAs, the other NICs and the GPUs, each once and with a name. GPUs
    /// are numbered by their place on the bus.
    pub fn devices(&self) -> Vec<(String, PciDevice)> {
        let mut found: Vec<(String, PciDevice)> = Vec::new();
        for class in ["infiniband", "net"] {
            for name in self.names_in(&format!("class/{class}")) {
                let is_new =
                    |new: &PciDevice| found.iter().all(|(_, old)| old.bus_id != new.bus_id);
                let device = self.class_device(class, &name).filter(is_new);
                found.extend(device.map(|device| (name, device)));
            }
        }
        let gpus = self
            .names_in("bus/pci/devices")
            .into_iter()
            .filter_map(|name| self.gpu(&name));
        found.extend(
            gpus.enumerate()
                .map(|(index, gpu)| (format!("GPU{index}"), gpu)),
        );
        found
    }

    fn gpu(&self, bus_id: &str) -> Option<PciDevice> {
        let directory = self.root.join("bus/pci/devices").join(bus_id);
        let is_among = |name, starts: [&str; 2]| {
            attribute(&directory, name)
                .is_some_and(|value| starts.iter().any(|start| value.starts_with(start)))
        };
        let is_gpu = is_among("vendor", GPU_VENDORS) && is_among("class", GPU_CLASSES);
        is_gpu.then(|| self.device_at(&directory))?
    }
}
