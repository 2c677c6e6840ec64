/* The parts of librdmacm that are used, in a table like that of libibverbs. */
#include "calls.h"

#include <rdma/rdma_cma.h>

#define MANAGER_CALLS(X)                                                                        \
    X(rdma_accept) X(rdma_ack_cm_event) X(rdma_bind_addr) X(rdma_connect)                       \
    X(rdma_create_event_channel) X(rdma_create_id) X(rdma_create_qp)                            \
    X(rdma_destroy_event_channel) X(rdma_destroy_id) X(rdma_destroy_qp) X(rdma_get_cm_event)    \
    X(rdma_listen) X(rdma_migrate_id) X(rdma_reject) X(rdma_resolve_addr)                       \
    X(rdma_resolve_route) X(rdma_set_option)

struct manager_calls { MANAGER_CALLS(FIELD) };

extern struct manager_calls ucx_manager;

/* Fills the table, and returns null, or else what dlerror() has to say. */
const char *ucx_open_manager(void);

/* The header's inline functions. */
struct sockaddr *ucx_local_address(struct rdma_cm_id *id);
struct sockaddr *ucx_peer_address(struct rdma_cm_id *id);

/* The names of this option belong to no type, so bindgen leaves them out. Returns 0 or -1. */
int ucx_set_ack_timeout(struct rdma_cm_id *id, uint8_t power);
