//! `ucx_transferbench` declares a part of libibverbs by hand. The C compiler holds that to the header.

#[allow(dead_code, reason = "only its layouts and values are read")]
#[path = "../../ucx/transferbench/src/executors/nic/abi.rs"]
mod abi;

use std::fs;
use std::mem::offset_of;

use ucx_tests::{Finished, Run, c_compiler, scratch, skip};

/// Expressions of C, and the value that the tool takes each to have.
type Claims = Vec<(String, usize)>;

fn size_of_field<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// The place and the size of each field. A `whole` structure, which the tool allocates, is at least
/// as large as C's, and as aligned.
macro_rules! layouts {
    ($($rust:ident is $extent:ident $c:ident { $($field:ident $(= $c_field:literal)?),* })*) => {{
        let mut claims = Claims::new();
        $(
            let c = concat!("struct ", stringify!($c));
            $(
                let name = [$($c_field,)? stringify!($field)][0];
                claims.push((format!("offsetof({c}, {name})"), offset_of!(abi::$rust, $field)));
                let size = size_of_field(|it: &abi::$rust| &it.$field);
                claims.push((format!("sizeof((({c} *)0)->{name})"), size));
            )*
            if stringify!($extent) == "whole" {
                let (size, alignment) = (size_of::<abi::$rust>(), align_of::<abi::$rust>());
                claims.push((format!("sizeof({c}) <= {size} && _Alignof({c}) <= {alignment}"), 1));
            }
        )*
        claims
    }};
}

fn layouts() -> Claims {
    layouts! {
        Context is start_of ibv_context { poll_cq = "ops.poll_cq", post_send = "ops.post_send" }
        Region is start_of ibv_mr { lkey, rkey }
        QueuePair is start_of ibv_qp { qp_num }
        DeviceAttributes is whole ibv_device_attr { max_qp_rd_atom, max_qp_init_rd_atom }
        PortAttributes is whole ibv_port_attr {
            state, active_mtu, gid_tbl_len, max_msg_sz, lid, link_layer
        }
        GidEntry is whole ibv_gid_entry { gid, gid_index, gid_type }
        QueuePairWishes is whole ibv_qp_init_attr {
            qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all
        }
        Path is whole ibv_ah_attr {
            dgid = "grh.dgid", flow_label = "grh.flow_label", sgid_index = "grh.sgid_index",
            hop_limit = "grh.hop_limit", traffic_class = "grh.traffic_class",
            dlid, sl, src_path_bits, static_rate, is_global, port_num
        }
        QueuePairAttributes is whole ibv_qp_attr {
            qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num,
            qp_access_flags, cap, ah_attr, alt_ah_attr, max_rd_atomic, max_dest_rd_atomic,
            min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, rate_limit
        }
        Piece is whole ibv_sge { addr, length, lkey }
        Work is whole ibv_send_wr {
            wr_id, next, sg_list, num_sge, opcode, send_flags, imm_data,
            remote_addr = "wr.rdma.remote_addr", rkey = "wr.rdma.rkey"
        }
        Completion is whole ibv_wc { wr_id, status }
    }
}

fn values() -> Claims {
    let [initialised, receiving, sending] = abi::STATES;
    let values = [
        ("IBV_PORT_ACTIVE", abi::PORT_ACTIVE),
        ("IBV_LINK_LAYER_ETHERNET", abi::LINK_LAYER_ETHERNET.into()),
        ("IBV_QPT_RC", abi::RELIABLY_CONNECTED),
        ("IBV_WR_RDMA_WRITE", abi::RDMA_WRITE),
        ("IBV_WR_RDMA_READ", abi::RDMA_READ),
        (
            "IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ",
            abi::ACCESS_ALL,
        ),
        ("IBV_ACCESS_RELAXED_ORDERING", abi::ACCESS_RELAXED_ORDERING),
        ("IBV_QPS_INIT", initialised.0),
        (
            "IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT",
            initialised.1 as u32,
        ),
        ("IBV_QPS_RTR", receiving.0),
        (
            "IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER | \
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_DEST_QPN",
            receiving.1 as u32,
        ),
        ("IBV_QPS_RTS", sending.0),
        (
            "IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | \
             IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_SQ_PSN",
            sending.1 as u32,
        ),
        // The library fills an array of these.
        ("sizeof(struct ibv_wc)", size_of::<abi::Completion>() as u32),
        // The tool uses these as plain numbers.
        ("IBV_WC_SUCCESS", 0),
        ("IBV_GID_TYPE_ROCE_V1", 1),
        ("IBV_GID_TYPE_ROCE_V2", 2),
        ("offsetof(struct ibv_qp_cap, max_send_wr)", 0),
        ("offsetof(struct ibv_qp_cap, max_inline_data)", 16),
    ];
    values
        .map(|(c, value)| (c.to_owned(), value as usize))
        .into()
}

fn compile(claims: &[(String, usize)]) -> Finished {
    let mut source = "#include <stddef.h>\n#include <infiniband/verbs.h>\n".to_owned();
    for (c, value) in claims {
        source += &format!("_Static_assert(({c}) == {value}, \"{c} is not {value}\");\n");
    }
    let file = scratch("verbs-declarations").join("claims.c");
    fs::write(&file, source).unwrap();
    c_compiler().arg("-fsyntax-only").arg(file).run_within(120)
}

#[test]
fn the_declarations_of_transferbench_match_the_header() {
    if !compile(&[]).succeeded() {
        return skip("infiniband/verbs.h is not installed");
    }
    compile(&[layouts(), values()].concat()).success();
}
