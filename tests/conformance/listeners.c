/* Listening, and what a listener does with a connection request. */
#include "harness/server.h"
#include "harness/sleep.h"
#include "harness/stream.h"

#define LISTENER_CASE(name, ...)                                                               \
    CASE(name, .features = UCP_FEATURE_STREAM, BY_SOCKET_ADDRESS, __VA_ARGS__)

static void exchange(ucp_ep_h endpoint, uint64_t seed)
{
    write_pattern(endpoint, 50000, seed + me.rank);
    read_pattern(endpoint, 50000, seed + PEER);
}

static void expect_service(server_t *server)
{
    ucp_ep_h endpoint = connect_pair(server);
    exchange(endpoint, 1);
    disconnect(endpoint);
}

static void keep_endpoint(ucp_ep_h endpoint, void *argument)
{
    *(ucp_ep_h *)argument = endpoint;
}

static void keep_status(void *argument, ucp_ep_h endpoint UNUSED, ucs_status_t status)
{
    *(ucs_status_t *)argument = status;
}

/* Such an endpoint has the default error mode, which the client's must match. */
CASE(an_accept_handler_gets_an_endpoint, .features = UCP_FEATURE_STREAM, .needs_processes = true,
     .unconnected = true)
{
    ucp_ep_h endpoint = NULL;
    start_server(&server, (ucp_listener_params_t){
        .field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
        .accept_handler = {keep_endpoint, &endpoint},
    });
    if (CLIENT)
        endpoint = connect_to(server.port);
    WAIT_UNTIL(endpoint);

    ucs_status_t reported = UCS_OK;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .err_handler = {keep_status, &reported}};
    OK(await_request(ucp_ep_modify_nb(endpoint, &params)));
    exchange(endpoint, 1);
    BARRIER();
    WAIT_UNTIL(CLIENT || reported == UCS_ERR_CONNECTION_RESET);
    close_endpoint(endpoint, 0);
    stop_server(&server);
}

LISTENER_CASE(a_listener_needs_an_address_and_one_handler)
{
    ucp_listener_h listener;
    sockaddr_t addr = server_sockaddr(0);
    ucp_listener_params_t params = {.sockaddr = socket_address(&addr),
                                    .accept_handler = {keep_endpoint, NULL}};
    params.field_mask = UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    STATUS(ucp_listener_create(me.worker, &params, &listener), UCS_ERR_INVALID_PARAM);
    params.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR;
    STATUS(ucp_listener_create(me.worker, &params, &listener), UCS_ERR_INVALID_PARAM);
    params.field_mask |= UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER;
    addr.any.sa_family = AF_UNIX;
    CHECK(UCS_STATUS_IS_ERR(ucp_listener_create(me.worker, &params, &listener)));
}

LISTENER_CASE(a_port_is_busy_until_its_listener_is_gone)
{
    server_t rival;
    start_server(&server, keeping_requests);
    sockaddr_t addr = server_sockaddr(server.port);
    if (SERVER) {
        STATUS(try_to_listen(&rival, &addr, keeping_requests), UCS_ERR_BUSY);
        stop_server(&server);
        OK(try_to_listen(&server, &addr, keeping_requests));
    }
    BARRIER();
    expect_service(&server);
    stop_server(&server);
}

static ucs_status_t fail_to_connect(uint16_t port)
{
    op_t send;
    ucp_ep_h endpoint = connect_to(port);
    start_send(&send, endpoint, 1, 100, 1);
    ucs_status_t status = await_error(endpoint);
    CHECK(UCS_STATUS_IS_ERR(finish_op(&send)));
    close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
    return status;
}

LISTENER_CASE(connecting_to_a_closed_port_fails)
{
    start_server(&server, keeping_requests);
    stop_server(&server);
    BARRIER();
    if (CLIENT) {
        ucs_status_t status = fail_to_connect(server.port);
        /* Upstream gives either, by chance. */
        CHECK(status == UCS_ERR_NOT_CONNECTED || status == UCS_ERR_CONNECTION_RESET);
    }
}

LISTENER_CASE(a_rejected_client_is_told_and_may_connect_again, WITH_SERVER)
{
    if (CLIENT)
        STATUS(fail_to_connect(server.port), UCS_ERR_REJECTED);
    else
        OK(ucp_listener_reject(server.listener, await_request_number(&server, 0)));
    server.count = 0;
    BARRIER();
    CHECK(nothing_has_arrived());
    expect_service(&server);
}

LISTENER_CASE(a_connection_outlives_its_listener)
{
    ucp_ep_h endpoint = connect_once();
    BARRIER();
    exchange(endpoint, 1);
    disconnect(endpoint);
}

static void use_worker(ucp_worker_h *other)
{
    ucp_worker_h former = me.worker;
    me.worker = *other;
    *other = former;
}

/* Each client is a worker of its own, whose id is also the seed of what it writes. */
LISTENER_CASE(a_request_identifies_its_client, WITH_SERVER)
{
    enum { CLIENTS = 3 };
    const uint64_t first_id = 0xfedcba9876543210;
    sockaddr_t addr = server_sockaddr(server.port);
    for (uint64_t id = first_id; id < first_id + CLIENTS; id++) {
        ucp_worker_h worker = NULL;
        ucp_ep_h endpoint;
        if (CLIENT) {
            ucp_worker_params_t identity = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID,
                                            .client_id = id};
            OK(ucp_worker_create(me.context, &identity, &worker));
            use_worker(&worker);
            ucp_ep_params_t params = client_params(&addr);
            params.flags |= UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID;
            endpoint = open_endpoint(me.worker, params);
            exchange(endpoint, id);
            ucp_ep_attr_t own = {.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR};
            OK(ucp_ep_query(endpoint, &own));
            tell_number(PEER, port_of(&own.local_sockaddr));
        } else {
            ucp_conn_request_h request = await_request_number(&server, id - first_id);
            ucp_conn_request_attr_t client = {
                .field_mask =
                    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID | UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR,
            };
            OK(ucp_conn_request_query(request, &client));
            EQUAL(client.client_id, id);
            endpoint = accept_request(request);
            exchange(endpoint, id);
            EQUAL(client.client_address.ss_family, addr.any.sa_family);
            EQUAL(port_of(&client.client_address), hear_number(PEER));
        }
        disconnect(endpoint);
        if (CLIENT) {
            use_worker(&worker);
            ucp_worker_destroy(worker);
        }
    }
}

/* The worker that listens is not progressed again, and is gone before the data moves. */
LISTENER_CASE(another_worker_takes_the_request)
{
    ucp_worker_h other = new_worker(me.context, UCS_THREAD_MODE_SINGLE);
    use_worker(&other);
    start_server(&server, keeping_requests);
    ucp_conn_request_h request = SERVER ? await_request_number(&server, 0) : NULL;
    use_worker(&other);
    ucp_ep_h endpoint = CLIENT ? connect_to(server.port) : accept_request(request);
    stop_server(&server);
    ucp_worker_destroy(other);
    exchange(endpoint, 1);
    CHECK(uses_transport(endpoint, options.transport) || options.upstream);
    disconnect(endpoint);
}

LISTENER_CASE(workers_take_requests_in_turn, WITH_SERVER)
{
    for (size_t i = 0; i < 3; i++) {
        ucp_conn_request_h request = SERVER ? await_request_number(&server, i) : NULL;
        ucp_worker_h other = new_worker(me.context, UCS_THREAD_MODE_SINGLE);
        use_worker(&other);
        ucp_ep_h endpoint = CLIENT ? connect_to(server.port) : accept_request(request);
        exchange(endpoint, i);
        if (CLIENT)
            send_message(endpoint, i, 70000);
        else
            receive_message(i, 70000);
        disconnect(endpoint);
        use_worker(&other);
        ucp_worker_destroy(other);
    }
}

/* Requests need not come in the order of connecting, so each client says which it is. */
LISTENER_CASE(many_clients_at_once, WITH_SERVER)
{
    ucp_ep_h endpoints[20];
    if (SERVER)
        await_request_number(&server, LENGTH(endpoints) - 1);
    for (size_t i = 0; i < LENGTH(endpoints); i++)
        endpoints[i] = CLIENT ? connect_to(server.port) : accept_request(server.requests[i]);
    for (uint8_t i = 0; CLIENT && i < LENGTH(endpoints); i++)
        OK(await_request(ucp_stream_send_nbx(endpoints[i], &i, 1, &no_params)));
    ucp_ep_h in_order[LENGTH(endpoints)] = {0};
    for (uint8_t i = 0; i < LENGTH(endpoints); i++) {
        op_t op;
        uint8_t number = i;
        if (SERVER) {
            start_read(&op, endpoints[i], &number, 1, WAITALL);
            OK(await(&op));
        }
        CHECK(number < LENGTH(endpoints) && !in_order[number]);
        in_order[number] = endpoints[i];
    }
    for (size_t i = 0; i < LENGTH(endpoints); i++) {
        exchange(in_order[i], 2 * i);
        disconnect(in_order[i]);
    }
}

LISTENER_CASE(a_client_may_give_up_before_it_is_accepted, WITH_SERVER)
{
    if (CLIENT) {
        ucp_ep_h endpoint = connect_to(server.port);
        BARRIER();
        close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
        settle();
        BARRIER();
    } else {
        ucp_ep_params_t params = server_params(await_request_number(&server, 0));
        ucs_status_t reported = UCS_OK;
        ucp_ep_h endpoint;
        BARRIER();
        BARRIER();
        params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = (ucp_err_handler_t){keep_status, &reported};
        if (ucp_ep_create(me.worker, &params, &endpoint) == UCS_OK) {
            WAIT_UNTIL(UCS_STATUS_IS_ERR(reported));
            close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
        }
        server.count = 0;
    }
    BARRIER();
    expect_service(&server);
}

/* A health check, a browser and a client that says nothing. */
LISTENER_CASE(other_programs_do_not_disturb_a_listener, .beyond_upstream = "does not promise it")
{
    static const char *const words[] = {"", "GET / HTTP/1.0\r\n\r\n", "", "\n"};
    int sockets[LENGTH(words)];
    start_server(&server, keeping_requests);
    sockaddr_t addr = server_sockaddr(server.port);
    for (size_t i = 0; CLIENT && i < LENGTH(words); i++) {
        sockets[i] = socket(addr.any.sa_family, SOCK_STREAM, 0);
        CHECK(!connect(sockets[i], &addr.any, socket_address(&addr).addrlen));
        CHECK(send(sockets[i], words[i], strlen(words[i]), MSG_NOSIGNAL) >= 0);
        if (i == 0)
            close(sockets[i]);
    }
    BARRIER();
    settle();
    EQUAL(server.count, 0);
    BARRIER();
    expect_service(&server);
    stop_server(&server);
    for (size_t i = 1; CLIENT && i < LENGTH(words); i++)
        close(sockets[i]);
}

LISTENER_CASE(connections_that_come_and_go_leak_no_descriptors, WITH_SERVER)
{
    size_t descriptors = 0;
    for (size_t round = 0; round < scaled(30, 10); round++) {
        expect_service(&server);
        if (round == 0)
            descriptors = open_descriptors();
        BARRIER();
    }
    WAIT_UNTIL(open_descriptors() <= descriptors);
}

CASE(every_step_wakes_the_other_side, .features = UCP_FEATURE_WAKEUP, BY_SOCKET_ADDRESS)
{
    op_t op;
    start_server(&server, keeping_requests);
    if (CLIENT) {
        usleep(20000);
        ucp_ep_h endpoint = connect_to(server.port);
        SLEEP_UNTIL(endpoint_errors.count);
        STATUS(await_error(endpoint), UCS_ERR_REJECTED);
        close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);

        endpoint = connect_to(server.port);
        start_sync_send(&op, endpoint, 1, 100000, 1);
        SLEEP_UNTIL(op.done);
        finish_send(&op);
        usleep(20000);
        start_close(&op, endpoint, 0);
        SLEEP_UNTIL(op.done);
        OK(await(&op));
        return;
    }
    SLEEP_UNTIL(server.count == 1);
    usleep(20000);
    OK(ucp_listener_reject(server.listener, server.requests[0]));
    SLEEP_UNTIL(server.count == 2);
    usleep(20000);
    ucp_ep_h endpoint = accept_request(server.requests[1]);
    start_receive(&op, 1, EXACT, 100000);
    SLEEP_UNTIL(op.done);
    finish_receive(&op, 1, 100000, 1);
    SLEEP_UNTIL(endpoint_errors.count);
    close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
    stop_server(&server);
}
