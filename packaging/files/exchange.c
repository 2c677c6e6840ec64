/*
 * Passes checked data both ways between two processes, through UCP.
 *
 *     exchange PEER-COMMAND...
 *
 * starts its peer, which is this program without arguments, and hands it a socket as standard
 * input to swap worker addresses on. The peer may be built for another architecture. On success
 * it prints "exchanged N checked bytes through LIBRARY".
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ucp/api/ucp.h>

enum { TIME_LIMIT_SECONDS = 120 };
enum side { STARTER, PEER };

/* From empty, through the eager sizes, to ones that need a rendezvous. */
static const size_t sizes[] = {0, 1, 8, 57, 1000, 8191, 65537, (4 << 20) + 3};

static void require(int condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "exchange: %s\n", complaint);
        exit(1);
    }
}

static void require_ok(ucs_status_t status, const char *call)
{
    if (status != UCS_OK) {
        fprintf(stderr, "exchange: %s gave status %d\n", call, (int)status);
        exit(1);
    }
}

static void progress(ucp_worker_h worker)
{
    /* The two processes may share one core. */
    if (ucp_worker_progress(worker) == 0) {
        sched_yield();
    }
}

static void complete(ucp_worker_h worker, ucs_status_ptr_t request, const char *call)
{
    if (!UCS_PTR_IS_PTR(request)) {
        require_ok(UCS_PTR_STATUS(request), call);
        return;
    }
    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        progress(worker);
    }
    require_ok(ucp_request_check_status(request), call);
    ucp_request_free(request);
}

static void tell(int link, const void *data, size_t length)
{
    require(send(link, data, length, MSG_NOSIGNAL) == (ssize_t)length, "the other process is gone");
}

static void hear(ucp_worker_h worker, int link, void *data, size_t length)
{
    struct pollfd readable = {.fd = link, .events = POLLIN};
    while (poll(&readable, 1, 0) == 0) {
        progress(worker);
    }
    require(recv(link, data, length, MSG_WAITALL) == (ssize_t)length, "the other process is gone");
}

static void meet(ucp_worker_h worker, int link)
{
    char token = 0;
    tell(link, &token, 1);
    hear(worker, link, &token, 1);
}

static ucp_ep_h connect_workers(ucp_worker_h worker, int link)
{
    ucp_address_t *own;
    size_t own_length;
    require_ok(ucp_worker_get_address(worker, &own, &own_length), "ucp_worker_get_address");
    uint32_t length = htonl((uint32_t)own_length);
    tell(link, &length, sizeof length);
    tell(link, own, own_length);
    ucp_worker_release_address(worker, own);

    hear(worker, link, &length, sizeof length);
    ucp_address_t *remote = malloc(ntohl(length));
    require(remote != NULL, "out of memory");
    hear(worker, link, remote, ntohl(length));

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = remote};
    ucp_ep_h endpoint;
    require_ok(ucp_ep_create(worker, &params, &endpoint), "ucp_ep_create");
    free(remote);
    return endpoint;
}

static unsigned char pattern(enum side sender, size_t size, size_t offset)
{
    return (unsigned char)(((uint32_t)(offset + size) * 2654435761u >> 24) + sender);
}

/* No two bytes are alike, so a tag that is read in the wrong byte order matches nothing. */
static ucp_tag_t tag_of(size_t size)
{
    return UINT64_C(0x1122334455667788) + size;
}

static void swap_message(ucp_worker_h worker, ucp_ep_h endpoint, enum side side, size_t size)
{
    unsigned char *outgoing = malloc(size + 1), *incoming = calloc(size + 1, 1);
    require(outgoing != NULL && incoming != NULL, "out of memory");
    for (size_t i = 0; i < size; i++) {
        outgoing[i] = pattern(side, size, i);
    }

    ucp_request_param_t defaults = {.op_attr_mask = 0};
    ucs_status_ptr_t sending = ucp_tag_send_nbx(endpoint, outgoing, size, tag_of(size), &defaults);
    require(!UCS_PTR_IS_ERR(sending), "ucp_tag_send_nbx failed");
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    while ((message = ucp_tag_probe_nb(worker, 0, 0, 1, &info)) == NULL) {
        progress(worker);
    }
    require(info.sender_tag == tag_of(size), "a message has the wrong tag");
    require(info.length == size, "a message has the wrong length");
    complete(worker, ucp_tag_msg_recv_nbx(worker, incoming, size, message, &defaults), "a receive");
    complete(worker, sending, "a send");

    for (size_t i = 0; i < size; i++) {
        require(incoming[i] == pattern(side == STARTER ? PEER : STARTER, size, i),
                "a message has the wrong contents");
    }
    free(outgoing);
    free(incoming);
}

static size_t exchange(int link, enum side side)
{
    alarm(TIME_LIMIT_SECONDS);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context;
    require_ok(ucp_init(&params, NULL, &context), "ucp_init");
    ucp_worker_params_t worker_params = {.field_mask = 0};
    ucp_worker_h worker;
    require_ok(ucp_worker_create(context, &worker_params, &worker), "ucp_worker_create");
    ucp_ep_h endpoint = connect_workers(worker, link);

    size_t total = 0;
    for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
        swap_message(worker, endpoint, side, sizes[i]);
        total += 2 * sizes[i];
    }

    ucp_request_param_t defaults = {.op_attr_mask = 0};
    meet(worker, link);
    complete(worker, ucp_ep_close_nbx(endpoint, &defaults), "ucp_ep_close_nbx");
    meet(worker, link);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return total;
}

/* Shows which copy of the implementation the loader chose. */
static void print_library(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    require(maps != NULL, "cannot read /proc/self/maps");
    char line[8192];
    while (fgets(line, sizeof line, maps) != NULL) {
        if (strstr(line, "/libucx_rs.so") != NULL) {
            fputs(strchr(line, '/'), stdout);
            fclose(maps);
            return;
        }
    }
    fclose(maps);
    puts("a library other than ucx-rs");
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        exchange(STDIN_FILENO, PEER);
        return 0;
    }

    int link[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) == 0, "cannot make a socket");
    pid_t peer = fork();
    require(peer >= 0, "cannot fork");
    if (peer == 0) {
        dup2(link[PEER], STDIN_FILENO);
        execvp(argv[1], argv + 1);
        require(0, "cannot start the peer");
    }
    close(link[PEER]);

    size_t total = exchange(link[STARTER], STARTER);
    int status;
    require(waitpid(peer, &status, 0) == peer && status == 0, "the peer failed");
    printf("exchanged %zu checked bytes through ", total);
    print_library();
    return 0;
}
