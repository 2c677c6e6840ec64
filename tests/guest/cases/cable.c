/* Cases that change the guest's network. Whoever runs them mends it afterwards. */
#include "../../conformance/harness/server.h"

CASE(a_waiting_client_notices_a_cut_cable, BY_SOCKET_ADDRESS)
{
    start_server(&server, keeping_requests);
    if (CLIENT) {
        ucp_ep_h endpoint = connect_to(server.port);
        STATUS(await_error(endpoint), UCS_ERR_CONNECTION_RESET);
        close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE);
        BARRIER();
        return;
    }
    ucp_conn_request_h request = await_request_number(&server, 0);
    /* Several probes pass first, and must do no harm. */
    sleep(1);
    CHECK(!system("tc qdisc add dev eth0 root netem loss 100%"));
    BARRIER();
    OK(ucp_listener_reject(server.listener, request));
    stop_server(&server);
}
