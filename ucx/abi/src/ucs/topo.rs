//! Identifiers of the machine's devices.

/// The index of a device, such as a GPU or a NIC, within this process.
pub type ucs_sys_device_t = u8;

/// Stands for a device that is not known.
pub const UCS_SYS_DEVICE_ID_UNKNOWN: ucs_sys_device_t = 255;

/// What the path between two places adds to a transfer.
#[doc(alias = "ucs_sys_dev_distance")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_sys_dev_distance_t {
    /// In seconds.
    pub latency: f64,
    /// In bytes a second.
    pub bandwidth: f64,
}

/// A PCI address.
#[doc(alias = "ucs_sys_bus_id")]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_sys_bus_id_t {
    /// The domain.
    pub domain: u16,
    /// The bus.
    pub bus: u8,
    /// The slot.
    pub slot: u8,
    /// The function.
    pub function: u8,
}

/// The same as one number.
pub type ucs_bus_id_bit_rep_t = i64;
