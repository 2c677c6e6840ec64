#include "session.h"

#include <string.h>

ucp_context_h context;
ucp_worker_h worker;

void open_session(uint64_t features)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
    /* ucp_init asks for the release of the headers, of which an older library complains. */
    OK(ucp_init_version(1, 10, &params, NULL, &context));

    ucp_worker_params_t worker_params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    OK(ucp_worker_create(context, &worker_params, &worker));
}

void close_session(void)
{
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    worker = NULL;
}

size_t copy_address(void *buffer, size_t capacity)
{
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(worker, &address, &length));
    if (length > capacity)
        die("the worker's address has %zu bytes; set UCX_TLS to shorten it", length);
    memcpy(buffer, address, length);
    ucp_worker_release_address(worker, address);
    return length;
}

ucp_ep_h create_endpoint(const void *address)
{
    ucp_ep_h endpoint;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    OK(ucp_ep_create(worker, &params, &endpoint));
    return endpoint;
}
