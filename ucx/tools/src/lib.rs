//! The ucx_info and ucx_perftest commands.
