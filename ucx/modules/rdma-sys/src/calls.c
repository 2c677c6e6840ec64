#include "calls.h"

#include <dlfcn.h>

struct verbs_calls ucx_verbs;

#define FIND(name)                                                                              \
    if (!(ucx_verbs.name = dlsym(library, #name)))                                              \
        return dlerror();

const char *ucx_open_verbs(void)
{
    void *library = dlopen("libibverbs.so.1", RTLD_NOW);
    if (!library)
        return dlerror();
    VERBS_CALLS(FIND)
    if (!(ucx_verbs.ibv_reg_dmabuf_mr = dlsym(library, "ibv_reg_dmabuf_mr")))
        dlerror();
    return NULL;
}

/* ibv_query_device_ex() falls back on this. */
__attribute__((visibility("hidden"))) int ibv_query_device(struct ibv_context *context,
                                                           struct ibv_device_attr *attributes)
{
    return ucx_verbs.ibv_query_device(context, attributes);
}

int ucx_query_device_ex(struct ibv_context *context, struct ibv_device_attr_ex *attributes)
{
    return ibv_query_device_ex(context, NULL, attributes);
}

int ucx_post_send(struct ibv_qp *qp, struct ibv_send_wr *first)
{
    struct ibv_send_wr *refused;
    return ibv_post_send(qp, first, &refused);
}

struct ibv_recv_wr *ucx_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *refused = first;
    return ibv_post_recv(qp, first, &refused) ? refused : NULL;
}

struct ibv_recv_wr *ucx_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *refused = first;
    return ibv_post_srq_recv(srq, first, &refused) ? refused : NULL;
}

int ucx_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    return ibv_poll_cq(cq, most, completions);
}

int ucx_req_notify_cq(struct ibv_cq *cq)
{
    return ibv_req_notify_cq(cq, 0);
}
