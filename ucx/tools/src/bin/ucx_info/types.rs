//! `-y`: the sizes of the C interface's structures.

use std::io::{self, Write};

use serde_json::Value;

macro_rules! sizes {
    ($($name:ident)*) => { &[$((stringify!($name), size_of::<ucx_abi::$name>())),*] };
}

const LAYERS: &[(&str, &[(&str, usize)])] = &[
    (
        "UCS",
        sizes! {
            ucs_class_t ucs_config_field_t ucs_config_parser_t ucs_cpu_set_t ucs_global_opts_t
            ucs_list_link_t ucs_mpool_chunk_t ucs_mpool_elem_t ucs_mpool_t ucs_pgt_dir_t
            ucs_pgt_entry_t ucs_pgt_region_t ucs_pgtable_t ucs_spinlock_t ucs_string_buffer_t
        },
    ),
    ("UCM", sizes! { ucm_event_t ucm_global_config_t }),
    (
        "UCT",
        sizes! {
            uct_completion_t uct_ep_params_t uct_ep_t uct_iface_attr_t uct_iface_ops_t
            uct_iface_params_t uct_iface_t uct_iov_t uct_md_attr_t uct_pending_req_t
            uct_tl_resource_desc_t
        },
    ),
    (
        "UCP",
        sizes! {
            ucp_am_handler_param_t ucp_dt_iov_t ucp_ep_params_t ucp_listener_params_t
            ucp_mem_map_params_t ucp_params_t ucp_request_param_t ucp_tag_recv_info_t
            ucp_worker_params_t
        },
    ),
];

pub fn print(out: &mut dyn Write) -> io::Result<()> {
    for (layer, sizes) in LAYERS {
        writeln!(out, "{layer}:")?;
        for (name, size) in *sizes {
            writeln!(out, "    {:.<49} {size}", format!("sizeof({name}) = "))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn to_json() -> Value {
    LAYERS
        .iter()
        .flat_map(|(_, sizes)| *sizes)
        .copied()
        .collect()
}
