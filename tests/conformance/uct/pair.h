/*
 * What the topics of UCT share. Each case is one process with two interfaces of the transport under
 * test, and does whatever their attributes announce. Where an interface reaches only itself, the
 * two are the same.
 */
#ifndef PAIR_H
#define PAIR_H

#include "../harness.h"

#include <uct/api/uct.h>

#define UCT_CASE(function, ...) CASE(function, .bare = true, __VA_ARGS__)
/* The body runs between open_pair() and close_all(). */
#define PAIR_CASE(function, ...) UCT_CASE(function, .fixture = with_pair, __VA_ARGS__)
#define ID 7

typedef struct {
    uct_worker_h worker;
    uct_iface_h iface; /* a case that closes one of these two clears it */
    uct_ep_h ep;
    uct_iface_attr_t attr;
    void *device, *address;
    unsigned errors; /* what the error handler has heard */
    ucs_status_t error;
} side_t;

extern uct_component_h component;
extern uct_md_h md;
extern uct_md_attr_t md_attr;
extern uct_tl_resource_desc_t resource;
extern side_t *a, *b;

#define HAS(flag) ((a->attr.cap.flags & UCT_IFACE_FLAG_##flag) != 0)

#define IS(name) (!strcmp(options.transport, name))
#define IS_RDMA (IS("rc_verbs") || IS("ud_verbs") || IS("srd"))
/* The status of a peer that was killed. */
#define DEATH (IS_RDMA ? UCS_ERR_ENDPOINT_TIMEOUT : UCS_ERR_CONNECTION_RESET)
#define REACHES_ONLY_ITSELF (IS("self") || IS("cuda_copy") || IS("rocm_copy"))

/* Like blank(), also where that gives a GPU's memory. */
void *blank_on_host(size_t size);

/* Opens the first domain that has the transport under test. */
void open_domain(void);
/* Adds the transport, its device and the error handler to `params`. */
side_t *open_side(uct_iface_params_t params);
void close_side(side_t *side);
uct_ep_h connect_side(side_t *from, const void *device, const void *address);
/* All of the above, with an endpoint each way. */
void open_pair_with(uct_iface_params_t params);
void open_pair(void);
/* Closes whatever is open, and checks that no descriptor is left. */
void close_all(void);
void with_pair(void (*body)(void));

/* Progresses both sides once. */
void turn(void);
#define UNTIL(condition)                                                                       \
    while (HERE, !(condition))                                                                 \
    turn()
/* What a call returns once it has room. */
#define WITH_ROOM(call)                                                                        \
    ({                                                                                         \
        ssize_t outcome;                                                                       \
        UNTIL((outcome = (call)) != UCS_ERR_NO_RESOURCE);                                      \
        outcome;                                                                               \
    })

/* A completion for one operation at a time. */
extern uct_completion_t completion;
extern unsigned completion_calls;
uct_completion_t *fresh_completion(void);
/* Waits for the completion if `status` says so, and returns the outcome. */
ucs_status_t ended(ucs_status_t status);
#define DONE fresh_completion()
#define RUN(call) ended(WITH_ROOM(call))
void flush_ep(uct_ep_h ep);
/* These are zero-copy where the interface has that, and short otherwise. */
ucs_status_t put_entry(uct_ep_h ep, const uct_iov_t *iov, uint64_t to, uct_rkey_t key,
                       uct_completion_t *done);
ucs_status_t get_entry(uct_ep_h ep, const uct_iov_t *iov, uint64_t from, uct_rkey_t key,
                       uct_completion_t *done);

/* Blank memory of `b`, and its rkey. */
typedef struct {
    uct_allocated_memory_t memory;
    uint8_t *bytes;
    uint64_t address;
    uct_rkey_bundle_t key;
} region_t;

uct_rkey_bundle_t key_of(uct_mem_h memh);
region_t open_region(size_t size, unsigned access);
void close_region(region_t *region);

/* An interface and a region of another process. */
typedef struct {
    pid_t pid;
    uint64_t address;
    uint8_t device[256], iface[256], key[256];
} peer_t;

/* Forks a child whose own `a` and `b` have `size` bytes filled from the seed 1. It runs `body` and
 * exits without closing anything. */
peer_t fork_peer(size_t size, void (*body)(void));
void serve_forever(void);
void kill_peer(const peer_t *peer);
/* Opens side `a`, and checks a get and a put on the peer's memory. The caller releases the key
 * and discards both buffers. */
uct_rkey_bundle_t access_peer(const peer_t *peer, size_t size, uct_iov_t *in, uct_iov_t *out);

/* Cuts a buffer into `count` entries of uneven length. */
void cut(uct_iov_t *iov, size_t count, uint8_t *buffer, size_t size);
/* Callbacks whose argument is a uct_iov_t. */
size_t pack_entry(void *destination, void *entry);
void unpack_entry(void *entry, const void *data, size_t size);

/* Makes `b` expect numbered messages with this ID, and counts them in `*arrived`. */
void expect_numbers(uint64_t *arrived);
ucs_status_t send_number(uct_ep_h ep, uint64_t number);
/* Calls expect_numbers(), and passes the number 0, so that the pair is connected. */
void pass_first_number(uint64_t *arrived);

#endif
