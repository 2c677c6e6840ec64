/*
 * The harness of the conformance suite. Each file beside this one is a topic, and each CASE in
 * it runs in fresh processes, one for each rank. Rank 0 has an endpoint and a control socket to
 * every other rank, and they to it.
 *
 * Over the self transport the two ranks are coroutines that share one worker, and take turns
 * in progress(). They then share tags and static variables too.
 */
#ifndef HARNESS_H
#define HARNESS_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define MAX_RANKS 32
#define EXACT UINT64_MAX /* the tag mask without wildcards */
#define BLANK 0xee       /* every byte of a buffer that nothing has written */
#define UNUSED __attribute__((unused))

/* Cases */

typedef struct test_case {
    const char *file, *name;
    void (*body)(void);
    struct test_case *next;

    int ranks;                       /* two unless set */
    bool bare;                       /* one process, and the case makes its own context */
    bool needs_processes;            /* makes no sense over the self transport */
    bool unconnected;                /* the case makes its own endpoints */
    bool handle_errors;              /* endpoints use UCP_ERR_HANDLING_MODE_PEER */
    bool threads;                    /* the worker uses UCS_THREAD_MODE_MULTI */
    bool rank_1_dies;                /* rank 1 ends by SIGKILL */
    uint64_t features;               /* of the context, besides tagged messages */
    char *setting;                   /* NAME=VALUE, for the environment */
    void (*adjust)(ucp_params_t *);  /* changes the context's parameters */
    void (*fixture)(void (*)(void)); /* sets up, runs the body that it gets, and tears down */
    void (*afterwards)(void);        /* runs when the context is gone */
    bool needs_owner;                /* expects the owner of memory, not its HCA, to serve it */
    bool needs_root;                 /* --unprivileged leaves it to the case to give up root */
    const char *beyond_upstream;     /* why upstream's UCX is not held to this case */
} test_case_t;

void register_case(test_case_t *test);

#define CASE(function, ...)                                                                    \
    static void function(void);                                                                \
    __attribute__((constructor)) static void register_##function(void)                         \
    {                                                                                          \
        static test_case_t test = {                                                            \
            .file = __FILE__, .name = #function, .body = function, __VA_ARGS__};               \
        register_case(&test);                                                                  \
    }                                                                                          \
    static void function(void)

typedef enum { SHORT_FORM, NORMAL_FORM, LONG_FORM } form_t;

extern struct options {
    const char *transport; /* self, posix or tcp */
    const char *server;    /* the IP address at which listeners listen */
    unsigned lanes;        /* how many network devices must carry a long message */
    form_t form;
    bool upstream;
    bool locked; /* every case's worker uses UCS_THREAD_MODE_MULTI */
    bool unprivileged;
} options;

/* `normal`, or `brief` in the short form. */
size_t scaled(size_t normal, size_t brief);
bool loopback(void);
bool single_copy_is_possible(void);
/* Whether UCX_RNDV_THRESH has this value. */
bool threshold_is(const char *value);

/* The running rank */

extern struct rank {
    int rank, ranks;
    ucp_context_h context;
    ucp_worker_h worker;
    /* By the peer's rank. A case that closes an endpoint clears its entry. */
    ucp_ep_h endpoints[MAX_RANKS];
    ucp_address_t *addresses[MAX_RANKS];
    int control[MAX_RANKS];
} me;

/* The other rank of a pair; for the other ranks of a crowd, rank 0. */
#define PEER (!me.rank)
#define EP (me.endpoints[PEER])
#define SENDER (me.rank == 0)
#define RECEIVER (me.rank != 0)

/* What the error handlers of all endpoints have reported. */
extern struct endpoint_errors {
    unsigned count;
    ucp_ep_h endpoint;
    ucs_status_t status;
} endpoint_errors;

/* The error handler. Its argument must be `&endpoint_errors`. */
void record_error(void *argument, ucp_ep_h endpoint, ucs_status_t status);

extern const ucp_params_t tag_params;

ucp_context_h new_context(const ucp_params_t *params);
ucp_worker_h new_worker(ucp_context_h context, ucs_thread_mode_t mode);
/* Gives a bare case its context, with tagged messages and these features, and its worker. */
void open_worker(uint64_t features);
ucp_ep_params_t to_address(const void *address);
/* Adds what the case asks of all its endpoints, and makes one. */
ucp_ep_h open_endpoint(ucp_worker_h worker, ucp_ep_params_t params);
ucp_ep_h new_endpoint(int rank);
/* An endpoint to a worker of this process. */
ucp_ep_h endpoint_between(ucp_worker_h from, ucp_worker_h to);
ucs_status_t close_endpoint(ucp_ep_h endpoint, uint32_t flags);
/* Whether ucp_ep_query names only transports of this kind: self, posix or tcp. */
bool uses_transport(ucp_ep_h endpoint, const char *kind);
size_t open_descriptors(void);
/* These set a soft limit, and return the earlier one. */
rlim_t set_limit(int resource, rlim_t value);
rlim_t leave_memory(size_t bytes);
size_t mapped_bytes(void);
/* With --unprivileged, root becomes the user nobody. */
void give_up_root(void);
/* Waits, without progress, until a child has exited with the status 0. */
void await_success(pid_t child);
#define ANY_CHILD (-1)

/* Checks */

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Adds a detail, such as the current size, to the report of a later failure. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void mark(const char *file, int line);
void check_equal(uint64_t actual, uint64_t expected, const char *what);
void check_status(ucs_status_t actual, ucs_status_t expected, const char *what);

#define HERE mark(__FILE__, __LINE__)
#define CHECK(condition) (HERE, (condition) ? (void)0 : fail("not true: %s", #condition))
#define EQUAL(actual, expected) (HERE, check_equal(actual, expected, #actual))
#define STATUS(actual, expected) (HERE, check_status(actual, expected, #actual))
#define OK(call) (HERE, check_status(call, UCS_OK, #call))

/* Waiting */

double now(void);
/* Takes the result of a progress call, and gives way to others when those have been idle. */
void pace(unsigned work);
/* Progresses the worker once, at that pace. */
void progress(void);
/* Progresses for a while, so that something which must not happen has its chance. */
void settle(void);

#define WAIT_UNTIL(condition)                                                                  \
    while (HERE, !(condition))                                                                 \
    progress()
/* The same, with no call into the library. */
#define WATCH_UNTIL(condition)                                                                 \
    while (HERE, !(condition))                                                                 \
    pace(0)

/* The control sockets, which bypass the library. Waiting progresses, unless it says idle. */
void tell(int rank, const void *message, size_t length);
void tell_address(int rank, ucp_worker_h worker);
void *hear(int rank); /* the caller frees the message */
ucp_ep_h hear_endpoint(int rank, ucp_worker_h from); /* to the address that the rank tells */
void tell_number(int rank, uint64_t number);
uint64_t hear_number(int rank);
uint64_t hear_number_idle(int rank);
void await_exit_idle(int rank);
void meet(void);
#define BARRIER() (HERE, meet())

/* Data */

/* The same on every machine, and never the byte that blank buffers hold. */
void fill(void *buffer, size_t size, uint64_t seed);
/* Checks the pattern, and counts the bytes as ones that the library must have carried. */
void verify(const void *buffer, size_t size, uint64_t seed);
/* Counts bytes that were checked in some other way. */
void count_verified(size_t size);
bool is_blank(const void *buffer, size_t size);

/* Where buffers and windows lie. tests/gpu puts them where only mem*() may touch them. */
#ifndef allocate_buffer
#define allocate_buffer(size) malloc(size)
#define buffer_type() UCS_MEMORY_TYPE_HOST
#endif
uint8_t byte_at(const void *address);

/* Buffers lie between guard bytes, at an alignment that changes from one to the next. */
uint8_t *blank(size_t size);
uint8_t *filled(size_t size, uint64_t seed);
/* Checks the guard bytes and frees the buffer. */
void discard(uint8_t *buffer);

uint64_t next_random(uint64_t *state);
/* Every power of two up to `limit` is about as likely as the next. */
size_t random_size(uint64_t *state, size_t limit);

/* Sizes that between them reach every protocol, in rising order. */
size_t sample_count(void);
size_t sample_size(size_t index);
/* A failure in the loop reports the size. */
#define FOR_EACH_SAMPLE(size)                                                                  \
    for (size_t size##_index = 0, size;                                                        \
         size##_index < sample_count() &&                                                      \
         (size = sample_size(size##_index), note("size %zu", size), true);                     \
         size##_index++)

/* Operations. An op_t must stay in place until it has been awaited. */

typedef struct {
    void *request;
    bool done;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
    uint8_t *buffer; /* of the operations that make their own */
    size_t size;
} op_t;

extern const ucp_request_param_t no_params, wanting_a_reply;

/* These reset `op`, and return parameters whose callback completes it, exactly once. */
ucp_request_param_t send_params(op_t *op);
ucp_request_param_t receive_params(op_t *op);
/* For a receive that reports only a length, in `op->info`: from a stream, or of active data. */
ucp_request_param_t length_params(op_t *op);
ucp_request_param_t with_flags(ucp_request_param_t params, uint32_t flags);
ucp_request_param_t with_datatype(ucp_request_param_t params, ucp_datatype_t datatype);
/* A callback for the old calls, which insist on one. */
void ignore_completion(void *request, ucs_status_t status);
/* Records what the call that was given those parameters returned. */
void started(op_t *op, ucs_status_ptr_t result);
/* Waits for the callback, and frees the request. */
ucs_status_t await(op_t *op);
/* The same, and discards the operation's own buffer. */
ucs_status_t finish_op(op_t *op);
/* Like await(), for a call that was given no callback. */
ucs_status_t await_request(ucs_status_ptr_t result);
void start_close(op_t *op, ucp_ep_h endpoint, uint32_t flags);
void start_flush(op_t *op, ucp_ep_h endpoint);
ucs_status_t await_flush(ucp_ep_h endpoint);
ucs_status_t flush_worker(void);

/* Tagged messages in buffers of their own, with the pattern of `seed`. */
void start_send(op_t *op, ucp_ep_h endpoint, ucp_tag_t tag, size_t size, uint64_t seed);
void start_sync_send(op_t *op, ucp_ep_h endpoint, ucp_tag_t tag, size_t size, uint64_t seed);
void finish_send(op_t *op);
void start_receive(op_t *op, ucp_tag_t tag, ucp_tag_t mask, size_t capacity);
/* Checks the status, the tag, the length, the data and that the rest of the buffer is blank. */
void finish_receive(op_t *op, ucp_tag_t tag, size_t size, uint64_t seed);

/* Blocking forms, with the tag as the seed. */
void send_message(ucp_ep_h endpoint, ucp_tag_t tag, size_t size);
void receive_message(ucp_tag_t tag, size_t size);
void exchange_messages(ucp_ep_h endpoint, ucp_tag_t sent, ucp_tag_t received, size_t size);
/* Both ranks call these: the sender sends, and the receiver receives. */
void pass_message(ucp_tag_t tag, size_t size);
void pass_buffer(ucp_tag_t tag, void *buffer, size_t size);
/* Waits for a message of this size, and takes it out of matching. */
ucp_tag_message_h take_message(ucp_tag_t tag, size_t size);
/* Waits until a message with this tag has arrived, and leaves it there. */
void await_arrival(ucp_tag_t tag);
/* The same, after the barrier at which the sender waits. */
void let_arrive(ucp_tag_t tag);
bool nothing_has_arrived(void);
/* Passes a message each way, so that the pair is connected. */
void greet(void);

void set_handler(unsigned id, ucp_am_recv_callback_t handler, void *argument, uint32_t flags);
/* A handler that only counts, in the size_t at its argument. */
ucs_status_t count_message(void *argument, const void *header, size_t header_length, void *data,
                           size_t length, const ucp_am_recv_param_t *param);
/* One that holds on to the data, and stores it in the pointer at its argument. */
ucs_status_t keep_data(void *argument, const void *header, size_t header_length, void *data,
                       size_t length, const ucp_am_recv_param_t *param);
/* One that stores the message's reply endpoint in the ucp_ep_h at its argument. */
ucs_status_t keep_reply_endpoint(void *argument, const void *header, size_t header_length,
                                 void *data, size_t length, const ucp_am_recv_param_t *param);

/*
 * Together these hold a transfer when it has barely begun: the ranks progress in turns until the
 * message can be probed. The receiver then tells the sender `false` to let it go on.
 */
void progress_when_told(void);
void let_the_message_begin(void);

/* So that a failure or a time-out in one of these names the line of the case that called it. */
#ifndef HARNESS_INTERNAL_H
#define await_arrival(...) (HERE, await_arrival(__VA_ARGS__))
#define finish_receive(...) (HERE, finish_receive(__VA_ARGS__))
#define finish_send(...) (HERE, finish_send(__VA_ARGS__))
#define greet(...) (HERE, greet(__VA_ARGS__))
#define hear_number(...) (HERE, hear_number(__VA_ARGS__))
#define hear_number_idle(...) (HERE, hear_number_idle(__VA_ARGS__))
#define let_arrive(...) (HERE, let_arrive(__VA_ARGS__))
#define pass_message(...) (HERE, pass_message(__VA_ARGS__))
#define receive_message(...) (HERE, receive_message(__VA_ARGS__))
#define send_message(...) (HERE, send_message(__VA_ARGS__))
#define verify(...) (HERE, verify(__VA_ARGS__))
#endif

#endif
