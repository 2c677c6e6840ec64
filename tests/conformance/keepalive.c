/*
 * A link between two hosts that is cut. Each case needs hosts of its own, joined by the device
 * "first", and for the first four a keepalive that gives up after two seconds.
 */
#include "harness/server.h"

#include <netinet/tcp.h>

#define IP(arguments) CHECK(system("PATH=$PATH:/usr/sbin:/sbin; ip " arguments) == 0)

#define KEEPALIVE_CASE(name)                                                                   \
    CASE(name, .needs_processes = true, .handle_errors = true, .features = UCP_FEATURE_WAKEUP, \
         .beyond_upstream = "has other timers")

/* Rank 0 sleeps, so only the library can make it notice. */
static void cut_the_link(size_t size_in_flight)
{
    pass_message(1, MIB);
    BARRIER();
    if (RECEIVER) {
        /* Without its address, the host drops what arrives and answers nothing. */
        IP("address flush dev first");
        tell_number(PEER, 0);
        hear_number_idle(PEER);
    } else {
        op_t op;
        hear_number(PEER);
        if (size_in_flight)
            start_sync_send(&op, EP, 2, size_in_flight, 2);
        while (!endpoint_errors.count)
            if (!ucp_worker_progress(me.worker))
                OK(ucp_worker_wait(me.worker));
        CHECK(UCS_STATUS_IS_ERR(endpoint_errors.status));
        if (size_in_flight) {
            CHECK(UCS_STATUS_IS_ERR(await(&op)));
            discard(op.buffer);
        }
        tell_number(PEER, 0);
    }
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
}

KEEPALIVE_CASE(an_idle_link_is_cut)
{
    cut_the_link(0);
}

KEEPALIVE_CASE(a_busy_link_is_cut)
{
    cut_the_link(1000);
}

/* The kernel may grow a receive buffer to 32 MiB. */
enum { COUNT = 800, SIZE = 100 * KIB };

/* The sender starts more than the link and the async thread hold, and the receiver does not read for a while. */
static void stall(op_t ops[COUNT], double seconds)
{
    greet();
    if (RECEIVER) {
        tell_number(PEER, 0);
        hear_number_idle(PEER);
        return;
    }
    hear_number(PEER);
    for (int i = 0; i < COUNT; i++)
        start_send(&ops[i], EP, 100 + i, SIZE, 100 + i);
    for (double end = now() + seconds; now() < end; usleep(10000))
        progress();
    CHECK(!ops[COUNT - 1].done);
    tell_number(PEER, 0);
}

KEEPALIVE_CASE(a_peer_that_does_not_read_is_not_dead)
{
    op_t ops[COUNT];
    stall(ops, 5);
    for (int i = 0; i < COUNT; i++)
        if (RECEIVER)
            receive_message(100 + i, SIZE);
        else
            finish_send(&ops[i]);
    CHECK(RECEIVER || !endpoint_errors.count);
}

KEEPALIVE_CASE(a_link_is_cut_whose_peer_does_not_read)
{
    op_t ops[COUNT];
    /* The kernel probes the full window after about 6.5, 13 and 26 seconds. */
    stall(ops, 8);
    if (RECEIVER) {
        IP("address flush dev first");
        hear_number_idle(PEER);
    } else {
        double cut = now();
        WAIT_UNTIL(endpoint_errors.count);
        CHECK(now() - cut < 15);
        for (int i = 0; i < COUNT; i++) {
            await(&ops[i]);
            discard(ops[i].buffer);
        }
        tell_number(PEER, 0);
    }
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
}

static int option_of(int socket, int level, int name)
{
    int value = -1;
    getsockopt(socket, level, name, &value, &(socklen_t){sizeof value});
    return value;
}

/* After how many seconds of silence the kernel ends this process's one idle connection. */
static int idle_limit(void)
{
    for (int fd = 0; fd < 100; fd++)
        if (option_of(fd, SOL_SOCKET, SO_KEEPALIVE) == 1 && !option_of(fd, SOL_SOCKET, SO_ACCEPTCONN))
            return option_of(fd, IPPROTO_TCP, TCP_KEEPIDLE) +
                   option_of(fd, IPPROTO_TCP, TCP_KEEPINTVL) * option_of(fd, IPPROTO_TCP, TCP_KEEPCNT);
    fail("no connection has keepalive");
}

#define OUTAGE_CASE(name)                                                                      \
    CASE(name, .needs_processes = true, .beyond_upstream = "has other timers")

OUTAGE_CASE(only_error_handling_shortens_the_limit)
{
    pass_message(1, MIB);
    BARRIER();
    CHECK(idle_limit() > 14 * 60);
    ucp_ep_h watchful = open_endpoint(me.worker, (ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = me.addresses[PEER],
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {record_error, &endpoint_errors},
    });
    EQUAL(idle_limit(), 20);
    OK(close_endpoint(watchful, 0));
}

/* Rank 0's device goes down, so it has no route, and rank 1's neighbour does not answer. */
static void send_during_an_outage(double seconds)
{
    op_t op;
    BARRIER();
    if (me.rank == 0)
        IP("link set dev first down");
    BARRIER();
    start_send(&op, EP, 1, 100 * KIB, 1);
    for (double end = now() + seconds; now() < end; usleep(10000))
        progress();
    if (me.rank == 0)
        IP("link set dev first up");
    receive_message(1, 100 * KIB);
    finish_send(&op);
}

OUTAGE_CASE(an_outage_delays_connecting)
{
    send_during_an_outage(4);
}

OUTAGE_CASE(an_outage_delays_data_in_flight)
{
    greet();
    send_during_an_outage(options.form == LONG_FORM ? 30 : 1);
}

/* The listener is at rank 1's address. Only the clients that ask for it hear of the outage. */
CASE(an_outage_delays_a_client, .needs_processes = true, .unconnected = true, WITH_SERVER,
     .beyond_upstream = "fails the client")
{
    if (SERVER) {
        ucp_ep_h endpoint = accept_request(await_request_number(&server, 0));
        receive_message(1, MIB);
        BARRIER();
        close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
        return;
    }
    sockaddr_t addr = server_sockaddr(server.port);
    ucp_ep_params_t params = client_params(&addr);
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){record_error, &endpoint_errors};
    IP("link set dev first down");
    ucp_ep_h patient = connect_to(server.port), refused = connect_to(1), watchful;
    OK(close_endpoint(connect_to(server.port), UCP_EP_CLOSE_FLAG_FORCE));
    OK(ucp_ep_create(me.worker, &params, &watchful));
    STATUS(await_error(watchful), UCS_ERR_UNREACHABLE);
    IP("link set dev first up");
    STATUS(await_request(ucp_ep_flush_nbx(refused, &no_params)), UCS_ERR_NOT_CONNECTED);
    send_message(patient, 1, MIB);
    BARRIER();
    close_endpoint(patient, UCP_EP_CLOSE_FLAG_FORCE);
    close_endpoint(refused, UCP_EP_CLOSE_FLAG_FORCE);
    close_endpoint(watchful, UCP_EP_CLOSE_FLAG_FORCE);
}

CASE(error_handling_shortens_the_limit_of_a_waiting_client, BY_SOCKET_ADDRESS, WITH_SERVER,
     .beyond_upstream = "has other timers")
{
    ucp_ep_h endpoint = CLIENT ? connect_to(server.port) : accept_request(await_request_number(&server, 0));
    EQUAL(idle_limit(), 20);
    if (CLIENT)
        send_message(endpoint, 1, MIB);
    else
        receive_message(1, MIB);
    disconnect(endpoint);
}
