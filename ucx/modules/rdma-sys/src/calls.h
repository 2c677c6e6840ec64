/*
 * The parts of libibverbs that are used. It is opened at run time, so its exported functions are
 * gathered in a table, whose types come from its header.
 */
#include <infiniband/verbs.h>

#define VERBS_CALLS(X)                                                                          \
    X(ibv_ack_cq_events) X(ibv_alloc_pd) X(ibv_close_device) X(ibv_create_ah)                   \
    X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_create_qp) X(ibv_create_srq)              \
    X(ibv_dealloc_pd) X(ibv_dereg_mr) X(ibv_destroy_ah) X(ibv_destroy_comp_channel)             \
    X(ibv_destroy_cq) X(ibv_destroy_qp) X(ibv_destroy_srq) X(ibv_free_device_list)              \
    X(ibv_get_cq_event) X(ibv_get_device_list) X(ibv_get_device_name) X(ibv_modify_qp)          \
    X(ibv_open_device) X(ibv_query_device) X(ibv_query_pkey) X(ibv_query_port)                  \
    X(ibv_reg_mr_iova2) X(ibv_wc_status_str) X(_ibv_query_gid_ex)

#define FIELD(name) __typeof__(name) *name;
struct verbs_calls {
    VERBS_CALLS(FIELD)
    /* Null before rdma-core 34, whose header does not declare it either. */
    struct ibv_mr *(*ibv_reg_dmabuf_mr)(struct ibv_pd *, uint64_t offset, size_t length,
                                        uint64_t iova, int descriptor, int access);
};

extern struct verbs_calls ucx_verbs;

/* Fills the table, and returns null, or else what dlerror() has to say. */
const char *ucx_open_verbs(void);

/* The header's inline functions. */
int ucx_query_device_ex(struct ibv_context *context, struct ibv_device_attr_ex *attributes);
int ucx_post_send(struct ibv_qp *qp, struct ibv_send_wr *first);
/* These two return the first request that was refused, or null. */
struct ibv_recv_wr *ucx_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first);
struct ibv_recv_wr *ucx_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first);
int ucx_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions);
int ucx_req_notify_cq(struct ibv_cq *cq);
