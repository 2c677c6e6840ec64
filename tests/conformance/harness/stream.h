/* Writing to and reading from the stream of an endpoint. */
#ifndef HARNESS_STREAM_H
#define HARNESS_STREAM_H

#include "../harness.h"

#define WAITALL UCP_STREAM_RECV_FLAG_WAITALL

void start_write(op_t *op, ucp_ep_h endpoint, const void *bytes, size_t size);
/* Leaves the number of bytes that it got in `op->info.length`. */
void start_read(op_t *op, ucp_ep_h endpoint, void *bytes, size_t size, uint32_t flags);

/* Blocking forms, with the pattern of `seed`. */
void write_pattern(ucp_ep_h endpoint, size_t size, uint64_t seed);
void read_pattern(ucp_ep_h endpoint, size_t size, uint64_t seed);

/* A new endpoint whose stream is joined to that of the one which the peer makes at this point. */
ucp_ep_h paired_endpoint(void *user_data);

#ifndef HARNESS_INTERNAL_H
#define read_pattern(...) (HERE, read_pattern(__VA_ARGS__))
#define write_pattern(...) (HERE, write_pattern(__VA_ARGS__))
#endif

#endif
