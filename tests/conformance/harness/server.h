/* Connections by socket address. Rank 1 listens, and rank 0 connects. */
#ifndef HARNESS_SERVER_H
#define HARNESS_SERVER_H

#include "../harness.h"

#include <netinet/in.h>

#define CLIENT (me.rank == 0)
#define SERVER (me.rank == 1)

/* What a case of a client and a server sets, besides its features. */
#define BY_SOCKET_ADDRESS .needs_processes = true, .unconnected = true, .handle_errors = true

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_storage storage;
} sockaddr_t;

/* The address of `--server`, with this port. */
sockaddr_t server_sockaddr(uint16_t port);
uint16_t port_of(const void *address);
bool same_host(const void *address, const void *other);
ucs_sock_addr_t socket_address(const sockaddr_t *addr);

/* A listener, and the requests that it has got. It must stay in place. */
typedef struct {
    ucp_listener_h listener;
    uint16_t port;
    size_t count;
    ucp_conn_request_h requests[64];
} server_t;

/* A case's listener, unless it needs several. */
extern server_t server;
extern const ucp_listener_params_t keeping_requests;

/* An option of a case, whose body then runs between start_server() and stop_server(). */
#define WITH_SERVER .fixture = with_server
void with_server(void (*body)(void));

/* Without a handler in `params`, requests are left in `server`. */
ucs_status_t try_to_listen(server_t *server, const sockaddr_t *addr, ucp_listener_params_t params);
/* Listens at a free port of `--server`. */
void listen_anywhere(server_t *server, ucp_listener_params_t params);
/* Both ranks call this. The server listens at a free port, and the client learns it. */
void start_server(server_t *server, ucp_listener_params_t params);
void stop_server(server_t *server);
ucp_conn_request_h await_request_number(server_t *server, size_t index);

/* The parameters of the two kinds of endpoint, for open_endpoint(). */
ucp_ep_params_t client_params(const sockaddr_t *addr);
ucp_ep_params_t server_params(ucp_conn_request_h request);

ucp_ep_h connect_to(uint16_t port);
ucp_ep_h accept_request(ucp_conn_request_h request);
/* Both ranks call this, and get the two ends of a new connection. */
ucp_ep_h connect_pair(server_t *server);
/* The same through a listener that is gone afterwards. */
ucp_ep_h connect_once(void);
/* Both ranks call this. The client closes first, and the server once it has been told. */
void disconnect(ucp_ep_h endpoint);
/* Waits for the error handler's next report, which must be about `endpoint`. */
ucs_status_t await_error(ucp_ep_h endpoint);

#endif
