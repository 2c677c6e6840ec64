/*
 * A sender, and a receiver that is its child, for the tools to look at.
 *
 *   job exit      known traffic, and then an orderly end
 *   job poll      the same, and then a receive, a message and a rendezvous that never match. The
 *                 receiver polls. With `sleep` it waits for an event, and with `compute` it does neither
 *   job flood     the receiver holds a million unexpected messages
 *   job stop      the receiver stops, and the sender waits for a flush and a close
 *   job echo      messages go to and fro
 *
 * When it has got there, it prints "ready" and the receiver's pid. It ends with its standard input.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { LONG = 1 << 20, SHORT_COUNT = 100, FLOOD = 1000000 };

static const ucp_request_param_t none;
static char bytes[LONG] = "the payload", window[4096] __attribute__((aligned(8)));
static ucp_worker_h worker;
static ucp_ep_h ep;
static int control;

static void progress(void)
{
    if (!ucp_worker_progress(worker))
        sched_yield();
}

static void finish(ucs_status_ptr_t request)
{
    assert(!UCS_PTR_IS_ERR(request));
    while (request && ucp_request_check_status(request) == UCS_INPROGRESS)
        progress();
    if (request)
        ucp_request_free(request);
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0;
}

/* Gives the other side a message, and returns its. */
static void *swap(const void *message, size_t length)
{
    static char theirs[4096];
    assert(write(control, message, length) > 0);
    while (!is_readable(control))
        progress();
    assert(read(control, theirs, sizeof theirs) > 0);
    return theirs;
}

static ucs_status_ptr_t pass(bool sends, ucp_tag_t tag, size_t length)
{
    return sends ? ucp_tag_send_nbx(ep, bytes, length, tag, &none)
                 : ucp_tag_recv_nbx(worker, bytes, length, tag, -1, &none);
}

static void known_traffic(bool is_sender, ucp_rkey_h key)
{
    for (int i = 0; i < SHORT_COUNT; i++)
        finish(pass(is_sender, 0x10, 8));
    finish(pass(is_sender, 0x11, 1000));
    finish(pass(is_sender, 0x12, LONG));
    if (is_sender) {
        ucp_request_param_t word = {UCP_OP_ATTR_FIELD_DATATYPE, .datatype = ucp_dt_make_contig(8)};
        finish(ucp_put_nbx(ep, bytes, 65, (uintptr_t)window, key, &none));
        finish(ucp_get_nbx(ep, bytes + 100, 2000, (uintptr_t)window, key, &none));
        finish(ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, bytes, 1, (uintptr_t)window, key, &word));
        finish(ucp_ep_flush_nbx(ep, &none));
    }
    swap("", 1);
}

int main(int argc, char **argv)
{
#define IS(name) !strcmp(argv[1], name)
    int pair[2];
    assert(argc == 2 && !socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    pid_t receiver = fork();
    bool is_sender = receiver > 0;
    control = pair[is_sender];
    if (!is_sender)
        prctl(PR_SET_PDEATHSIG, SIGKILL);

    ucp_context_h context;
    ucp_params_t params = {UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA |
                                                     UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP};
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    assert(!ucp_init(&params, NULL, &context));
    assert(!ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    assert(!ucp_worker_query(worker, &own));
    ucp_ep_params_t to = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = swap(own.address, own.address_length)};
    assert(!ucp_ep_create(worker, &to, &ep));

    ucp_mem_h memory;
    ucp_rkey_h key;
    void *packed;
    size_t length;
    ucp_mem_map_params_t map = {UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                .address = window, .length = sizeof window};
    assert(!ucp_mem_map(context, &map, &memory) && !ucp_rkey_pack(context, memory, &packed, &length));
    assert(!ucp_ep_rkey_unpack(ep, swap(packed, length), &key));
    known_traffic(is_sender, key);

    if (IS("exit")) {
        int status = 0;
        ucp_rkey_destroy(key);
        finish(ucp_ep_close_nbx(ep, &none));
        swap("", 1);
        ucp_mem_unmap(context, memory);
        ucp_worker_destroy(worker);
        ucp_cleanup(context);
        return is_sender && (wait(&status) < 0 || status);
    } else if (IS("flood")) {
        for (int i = 0; is_sender && i < FLOOD; i++)
            finish(pass(true, 0x1000 + i, 8));
        finish(pass(is_sender, 0x13, 8));
    } else if (IS("stop")) {
        if (!is_sender)
            raise(SIGSTOP);
        assert(waitpid(receiver, NULL, WUNTRACED) == receiver);
        finish(ucp_put_nbx(ep, bytes, 8, (uintptr_t)window, key, &none));
        assert(UCS_PTR_IS_PTR(ucp_worker_flush_nbx(worker, &none)));
        assert(UCS_PTR_IS_PTR(ucp_ep_close_nbx(ep, &none)));
    } else if (!IS("echo")) {
        if (is_sender)
            finish(pass(true, 0x1, 12));
        assert(UCS_PTR_IS_PTR(is_sender ? pass(true, 0x3, LONG) : pass(false, 0x2, 16)));
        finish(pass(is_sender, 0x13, 8));
    }
    if (!IS("stop"))
        swap("", 1);

    if (is_sender)
        dprintf(STDOUT_FILENO, "ready %d\n", receiver);
    while (!is_sender || !is_readable(STDIN_FILENO)) {
        if (IS("echo")) {
            finish(pass(is_sender, 0x14, 8));
            finish(pass(!is_sender, 0x15, 8));
        } else if (!is_sender && IS("compute")) {
            pause();
        } else if (!is_sender && IS("poll")) {
            for (;;)
                ucp_worker_progress(worker);
        } else if (!ucp_worker_progress(worker)) {
            !is_sender && IS("sleep") ? (void)ucp_worker_wait(worker) : (void)usleep(500);
        }
    }
    return 0;
}
