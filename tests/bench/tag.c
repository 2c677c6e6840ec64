/*
 * Tag latency and streaming between two pinned processes, through the public API alone. The
 * same executable runs on any implementation of UCX; LD_LIBRARY_PATH chooses.
 *
 * The parent leads: it announces each round over a socket, and times it.
 */
#define _GNU_SOURCE
#include "measure.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define WINDOW 32
#define DATA_TAG 1
#define DONE_TAG 2
#define TIME_LIMIT_SECONDS 120

#define OK(call) check(call, #call)

static workload_t workload;
static bool leader;
static int control;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;

/* All slots share one buffer, unless the messages are touched. */
static void *outgoing[WINDOW], *incoming[WINDOW];

/* The seed of the round's first message. Touched messages count up from it. */
static uint64_t first_seed;

static inline void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK)
        die("%s: %s", what, ucs_status_string(status));
}

static inline void complete(void *request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (status == UCS_INPROGRESS) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            ucp_worker_progress(worker);
        ucp_request_free(request);
    }
    check(status, "a transfer");
}

static const ucp_request_param_t plain;

static inline void *start_send(uint64_t message)
{
    void *buffer = outgoing[message % WINDOW];
    if (workload.touch)
        fill(buffer, workload.size, first_seed + message);
    return ucp_tag_send_nbx(endpoint, buffer, workload.size, DATA_TAG, &plain);
}

static inline void *start_receive(uint64_t message)
{
    void *buffer = incoming[message % WINDOW];
    return ucp_tag_recv_nbx(worker, buffer, workload.size, DATA_TAG, UINT64_MAX, &plain);
}

static inline void complete_receive(void *request, uint64_t message)
{
    complete(request);
    if (workload.touch)
        verify(incoming[message % WINDOW], workload.size, first_seed + message);
}

static void ping(uint64_t count)
{
    for (uint64_t i = 0; i < count; i++) {
        void *answer = start_receive(i);
        complete(start_send(i));
        complete_receive(answer, i);
    }
}

static void pong(uint64_t count)
{
    void *question = start_receive(0);
    for (uint64_t i = 0; i < count; i++) {
        complete_receive(question, i);
        void *answer = start_send(i);
        if (i + 1 < count)
            question = start_receive(i + 1);
        complete(answer);
    }
}

static void send_stream(uint64_t count)
{
    void *requests[WINDOW] = {NULL};
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        complete(requests[i % WINDOW]);
        requests[i % WINDOW] = i < count ? start_send(i) : NULL;
    }
    complete(ucp_tag_recv_nbx(worker, NULL, 0, DONE_TAG, UINT64_MAX, &plain));
}

static void receive_stream(uint64_t count)
{
    void *requests[WINDOW] = {NULL};
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        if (i >= WINDOW)
            complete_receive(requests[i % WINDOW], i - WINDOW);
        requests[i % WINDOW] = i < count ? start_receive(i) : NULL;
    }
    complete(ucp_tag_send_nbx(endpoint, NULL, 0, DONE_TAG, &plain));
}

/* Swaps a message with the other process, which makes it a barrier too. */
static size_t exchange(const void *mine, size_t length, void *theirs, size_t capacity)
{
    if (send(control, mine, length, MSG_NOSIGNAL) < 0)
        die("the other process is gone");
    ssize_t received;
    while ((received = recv(control, theirs, capacity, MSG_DONTWAIT)) < 0 && errno == EAGAIN)
        ucp_worker_progress(worker);
    if (received <= 0)
        die("the other process is gone");
    return received;
}

static uint64_t exchange_number(uint64_t mine)
{
    uint64_t theirs;
    exchange(&mine, sizeof mine, &theirs, sizeof theirs);
    return theirs;
}

/* Untouched messages carry new data in each round, which is checked when the clock has stopped. */
static double play_round(uint64_t count)
{
    bool sends = leader || !workload.stream, receives = !leader || !workload.stream;
    if (sends && !workload.touch)
        fill(outgoing[0], workload.size, first_seed);
    exchange_number(0);

    double start = now();
    if (workload.stream)
        (leader ? send_stream : receive_stream)(count);
    else
        (leader ? ping : pong)(count);
    double seconds = now() - start;

    if (receives && !workload.touch)
        verify(incoming[0], workload.size, first_seed);
    first_seed += workload.touch ? count : 1;
    return seconds;
}

static double lead_stream(uint64_t count)
{
    exchange_number(count);
    return play_round(count);
}

/* Latency is half a round trip, so a round of `count` messages has half as many trips. */
static double lead_ping_pong(uint64_t count)
{
    uint64_t trips = (count + 1) / 2;
    exchange_number(trips);
    return play_round(trips) * count / (2 * trips);
}

static void allocate_slots(void **slots)
{
    for (int i = 0; i < WINDOW; i++)
        slots[i] = i == 0 || (workload.touch && workload.stream) ? allocate(workload.size) : *slots;
}

static void connect_to_peer(void)
{
    ucp_config_t *config;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_init(&params, config, &context));
    ucp_config_release(config);

    ucp_worker_params_t worker_params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    OK(ucp_worker_create(context, &worker_params, &worker));

    static char theirs[65536];
    ucp_address_t *mine;
    size_t length;
    OK(ucp_worker_get_address(worker, &mine, &length));
    exchange(mine, length, theirs, sizeof theirs);
    ucp_worker_release_address(worker, mine);

    ucp_ep_params_t ep_params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (const ucp_address_t *)theirs,
    };
    OK(ucp_ep_create(worker, &ep_params, &endpoint));
}

static void disconnect(void)
{
    complete(ucp_ep_close_nbx(endpoint, &plain));
    exchange_number(0);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

int main(int argc, char **argv)
{
    workload = parse_workload(argc, argv);

    int sockets[2];
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) || (child = fork()) < 0)
        die("cannot start the second process: %s", strerror(errno));
    leader = child != 0;
    control = sockets[leader];
    close(sockets[!leader]);
    if (!leader)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(TIME_LIMIT_SECONDS);

    pin(!leader);
    if (leader || !workload.stream)
        allocate_slots(outgoing);
    if (!leader || !workload.stream)
        allocate_slots(incoming);
    connect_to_peer();

    if (!leader) {
        for (uint64_t count; (count = exchange_number(0)) != 0;)
            play_round(count);
        disconnect();
        return 0;
    }

    if (workload.stream)
        measure_and_report(lead_stream, WINDOW);
    else
        measure_and_report(lead_ping_pong, 2);
    exchange_number(0);
    disconnect();

    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        die("the second process failed");
    return 0;
}
