#include "manager.h"

#include <dlfcn.h>

struct manager_calls ucx_manager;

#define FIND(name)                                                                              \
    if (!(ucx_manager.name = dlsym(library, #name)))                                            \
        return dlerror();

const char *ucx_open_manager(void)
{
    void *library = dlopen("librdmacm.so.1", RTLD_NOW);
    if (!library)
        return dlerror();
    MANAGER_CALLS(FIND)
    return NULL;
}

struct sockaddr *ucx_local_address(struct rdma_cm_id *id)
{
    return rdma_get_local_addr(id);
}

struct sockaddr *ucx_peer_address(struct rdma_cm_id *id)
{
    return rdma_get_peer_addr(id);
}

int ucx_set_ack_timeout(struct rdma_cm_id *id, uint8_t power)
{
    return ucx_manager.rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &power,
                                       sizeof power);
}
