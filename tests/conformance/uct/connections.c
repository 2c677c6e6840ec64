/* What only networks have: endpoints that connect to each other, and TCP's connection manager. */
#include "pair.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/prctl.h>

UCT_CASE(two_endpoints_connect_to_each_other)
{
    uint64_t arrived = 0;
    open_domain();
    side_t *sides[] = {a = open_side((uct_iface_params_t){0}),
                       b = open_side((uct_iface_params_t){0})};
    uint8_t *addresses[2];
    for (int i = 0; i < 2; i++) {
        uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = sides[i]->iface};
        OK(uct_ep_create(&params, &sides[i]->ep));
        addresses[i] = blank(sides[i]->attr.ep_addr_len);
        OK(uct_ep_get_address(sides[i]->ep, (void *)addresses[i]));
    }
    for (int i = 0; i < 2; i++) {
        OK(uct_ep_connect_to_ep(sides[i]->ep, sides[!i]->device, (void *)addresses[!i]));
        discard(addresses[!i]);
    }
    pass_first_number(&arrived);
    close_all();
}

/* Upstream calls these from a thread of its own. */
static struct {
    uct_cm_h cm;
    _Atomic(uct_ep_h) ep;
    _Atomic int resolved, connected, left;
    _Atomic ucs_status_t status;
} client, server;

static uct_listener_h listener;
static struct sockaddr_in listen_address;
static size_t private_size;
static bool rejecting, failing;

static void check_data(const uct_cm_remote_data_t *data, uint64_t seed)
{
    uint8_t *expected = filled(private_size, seed);
    EQUAL(data->conn_priv_data_length, private_size);
    CHECK(!memcmp(data->conn_priv_data, expected, private_size));
    CHECK(options.upstream || uct_iface_is_reachable(a->iface, data->dev_addr, b->address));
    discard(expected);
}

static ssize_t pack_data(void *side, const uct_cm_ep_priv_data_pack_args_t *arguments, void *data)
{
    CHECK(!strcmp(arguments->dev_name, "lo"));
    fill(data, private_size, side == &server);
    return private_size;
}

static ucs_status_t on_route(void *side UNUSED, const uct_cm_ep_resolve_args_t *arguments)
{
    CHECK(arguments->status == UCS_OK && !strcmp(arguments->dev_name, "lo"));
    client.resolved++;
    return UCS_OK;
}

static void on_answer(uct_ep_h ep, void *side UNUSED,
                      const uct_cm_ep_client_connect_args_t *arguments)
{
    if ((client.status = arguments->status) == UCS_OK) {
        check_data(arguments->remote_data, 1);
        OK(uct_cm_client_ep_conn_notify(ep));
    }
    client.connected++;
}

static void on_confirmation(uct_ep_h ep UNUSED, void *side UNUSED,
                            const uct_cm_ep_server_conn_notify_args_t *arguments)
{
    server.status = arguments->status;
    server.connected++;
}

static void on_leaving(uct_ep_h ep UNUSED, void *side)
{
    ((typeof(server) *)side)->left++;
}

static uct_ep_h create(typeof(server) *side, uct_ep_params_t params)
{
    params.field_mask |= UCT_EP_PARAM_FIELD_CM | UCT_EP_PARAM_FIELD_USER_DATA |
                         UCT_EP_PARAM_FIELD_SOCKADDR_CB_FLAGS |
                         UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB;
    params.cm = side->cm;
    params.user_data = side;
    params.sockaddr_cb_flags = UCT_CB_FLAG_ASYNC;
    params.sockaddr_pack_cb = pack_data;
    params.disconnect_cb = on_leaving;
    uct_ep_h ep;
    OK(uct_ep_create(&params, &ep));
    return ep;
}

static void on_request(uct_listener_h self, void *argument,
                       const uct_cm_listener_conn_request_args_t *arguments)
{
    CHECK(self == listener && argument == &server && !strcmp(arguments->dev_name, "lo"));
    EQUAL(arguments->client_address.addr->sa_family, AF_INET);
    check_data(arguments->remote_data, 0);
    if (rejecting) {
        OK(uct_listener_reject(self, arguments->conn_request));
        return;
    }
    if (failing) {
        uct_ep_params_t params = {
            .field_mask = UCT_EP_PARAM_FIELD_CM | UCT_EP_PARAM_FIELD_CONN_REQUEST |
                          UCT_EP_PARAM_FIELD_PRIV_DATA | UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH,
            .cm = server.cm,
            .conn_request = arguments->conn_request,
            .private_data_length = 1,
        };
        STATUS(uct_ep_create(&params, &(uct_ep_h){NULL}), UCS_ERR_INVALID_PARAM);
        return;
    }
    server.ep = create(&server, (uct_ep_params_t){
        .field_mask = UCT_EP_PARAM_FIELD_CONN_REQUEST | UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB |
                      UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER,
        .conn_request = arguments->conn_request,
        .sockaddr_cb_server = on_confirmation,
    });
}

static ucs_status_t listen_at_place(uct_listener_h *result)
{
    uct_listener_params_t params = {
        .field_mask = UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB | UCT_LISTENER_PARAM_FIELD_USER_DATA,
        .conn_request_cb = on_request,
        .user_data = &server,
    };
    return uct_listener_create(server.cm, (struct sockaddr *)&listen_address, sizeof listen_address,
                               &params, result);
}

static void open_managers(void)
{
    uct_cm_config_t *config;
    open_pair();
    OK(uct_cm_config_read(component, NULL, NULL, &config));
    OK(uct_cm_open(component, a->worker, config, &client.cm));
    OK(uct_cm_open(component, b->worker, config, &server.cm));
    uct_config_release(config);
    uct_cm_attr_t limits = {.field_mask = UCT_CM_ATTR_FIELD_MAX_CONN_PRIV};
    OK(uct_cm_query(client.cm, &limits));
    private_size = limits.max_conn_priv;

    listen_address = (struct sockaddr_in){.sin_family = AF_INET,
                                          .sin_addr = {htonl(INADDR_LOOPBACK)}};
    OK(listen_at_place(&listener));
    uct_listener_attr_t attr = {.field_mask = UCT_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(uct_listener_query(listener, &attr));
    memcpy(&listen_address, &attr.sockaddr, sizeof listen_address);
    CHECK(listen_address.sin_port);
}

static void close_managers(void)
{
    uct_cm_close(client.cm);
    uct_cm_close(server.cm);
    close_all();
}

/* `way` is the field that supplies the private data. */
static void call(uint64_t way)
{
    client.connected = server.connected = client.left = server.left = 0;
    client.ep = create(&client, (uct_ep_params_t){
        .field_mask = UCT_EP_PARAM_FIELD_SOCKADDR | UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT |
                      way,
        .sockaddr = &(ucs_sock_addr_t){(struct sockaddr *)&listen_address, sizeof listen_address},
        .sockaddr_cb_client = on_answer,
        .cm_resolve_cb = on_route,
    });
}

UCT_CASE(a_client_and_a_server_connect_and_disconnect)
{
    open_managers();
    call(UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB);
    UNTIL(client.connected && server.connected);
    CHECK(client.status == UCS_OK && server.status == UCS_OK);
    OK(uct_ep_disconnect(client.ep, 0));
    UNTIL(server.left);
    STATUS(uct_ep_disconnect(client.ep, 0), UCS_INPROGRESS);
    EQUAL(client.left, 0);
    OK(uct_ep_disconnect(server.ep, 0));
    UNTIL(client.left);
    STATUS(uct_ep_disconnect(client.ep, 0), UCS_ERR_NOT_CONNECTED);
    uct_ep_destroy(client.ep);
    uct_ep_destroy(server.ep);

    /* The second way to connect, and a server that just goes. */
    call(UCT_EP_PARAM_FIELD_CM_RESOLVE_CB);
    UNTIL(client.resolved);
    STATUS(uct_ep_disconnect(client.ep, 0), UCS_ERR_BUSY);
    uint8_t *data = filled(private_size + 1, 0);
    uct_ep_connect_params_t params = {
        UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA | UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH,
        data,
        private_size + 1,
    };
    if (!options.upstream)
        STATUS(uct_ep_connect(client.ep, &params), UCS_ERR_BUFFER_TOO_SMALL);
    params.private_data_length--;
    OK(uct_ep_connect(client.ep, &params));
    UNTIL(client.connected && server.connected);
    uct_ep_destroy(server.ep);
    UNTIL(client.left);
    uct_ep_destroy(client.ep);
    discard(data);
    uct_listener_destroy(listener);
    close_managers();
}

UCT_CASE(a_forked_child_does_not_hold_up_a_disconnect, .beyond_upstream = "leaves a child its sockets")
{
    open_managers();
    call(UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB);
    UNTIL(client.connected && server.connected);
    OK(uct_ep_disconnect(client.ep, 0));
    UNTIL(server.left);
    peer_t child = {.pid = fork()};
    if (child.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pause();
    }
    OK(uct_ep_disconnect(server.ep, 0));
    UNTIL(client.left);
    kill_peer(&child);
    uct_ep_destroy(client.ep);
    uct_ep_destroy(server.ep);
    uct_listener_destroy(listener);
    close_managers();
}

UCT_CASE(a_client_learns_why_it_has_no_server, .beyond_upstream = "leaves this client waiting")
{
    uct_listener_h second;
    open_managers();
    STATUS(listen_at_place(&second), UCS_ERR_BUSY);
    for (int i = 0; i < 2; i++) {
        rejecting = i, failing = !i;
        call(UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB);
        UNTIL(client.connected);
        STATUS(client.status, UCS_ERR_REJECTED);
        uct_ep_destroy(client.ep);
    }

    uct_listener_destroy(listener);
    call(UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB);
    UNTIL(client.connected);
    STATUS(client.status, UCS_ERR_NOT_CONNECTED);
    uct_ep_destroy(client.ep);
    close_managers();
}
