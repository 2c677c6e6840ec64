/* Writing to and reading from the stream of an endpoint. */
#include "internal.h"

#include "stream.h"

void start_write(op_t *op, ucp_ep_h endpoint, const void *bytes, size_t size)
{
    ucp_request_param_t params = send_params(op);
    started(op, ucp_stream_send_nbx(endpoint, bytes, size, &params));
}

void start_read(op_t *op, ucp_ep_h endpoint, void *bytes, size_t size, uint32_t flags)
{
    ucp_request_param_t params = length_params(op);
    params.op_attr_mask ^= UCP_OP_ATTR_FIELD_RECV_INFO | UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = flags;
    started(op, ucp_stream_recv_nbx(endpoint, bytes, size, &op->info.length, &params));
}

void write_pattern(ucp_ep_h endpoint, size_t size, uint64_t seed)
{
    op_t op;
    uint8_t *bytes = filled(size, seed);
    start_write(&op, endpoint, bytes, size);
    check_status(await(&op), UCS_OK, "a write");
    memset(bytes, 0, size);
    discard(bytes);
}

void read_pattern(ucp_ep_h endpoint, size_t size, uint64_t seed)
{
    op_t op;
    uint8_t *bytes = blank(size);
    start_read(&op, endpoint, bytes, size, WAITALL);
    check_status(await(&op), UCS_OK, "a read");
    check_equal(op.info.length, size, "the length of a read");
    verify(bytes, size, seed);
    discard(bytes);
}

ucp_ep_h paired_endpoint(void *user_data)
{
    ucp_ep_params_t params = to_address(me.addresses[PEER]);
    params.user_data = user_data;
    params.field_mask |= user_data ? UCP_EP_PARAM_FIELD_USER_DATA : 0;
    ucp_ep_h endpoint = open_endpoint(me.worker, params);
    /* Over self, each endpoint is joined to the very next one. */
    if (loopback())
        meet();
    return endpoint;
}
