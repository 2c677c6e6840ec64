//! Straight lines, for estimates of cost.

/// The function `c + m * x`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ucs_linear_func_t {
    /// The constant.
    pub c: f64,
    /// The slope.
    pub m: f64,
}
