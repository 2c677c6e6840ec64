/*
 * One side of a job, for any UCX from 1.13 on. It prints how its part has ended.
 *
 *   peer publish FILE   stores its address and an rkey in FILE.address and FILE.rkey
 *   peer address FILE   makes an endpoint to that address
 *   peer rkey FILE      unpacks that rkey
 *   peer listen PORT    accepts clients until it is ended. SIGUSR1 lets it begin to progress
 *   peer connect PORT   connects, and flushes
 */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static ucp_context_h context;
static ucp_worker_h worker;
static volatile sig_atomic_t may_progress;

static void require(int condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s has failed\n", what);
        exit(1);
    }
}

#define OK(call) require((call) == UCS_OK, #call)

static FILE *open_file(const char *stem, const char *suffix, const char *mode)
{
    char name[4096];
    snprintf(name, sizeof name, "%s.%s", stem, suffix);
    FILE *file = fopen(name, mode);
    require(file != NULL, name);
    return file;
}

static void store(const char *stem, const char *suffix, const void *bytes, size_t length)
{
    FILE *file = open_file(stem, suffix, "w");
    require(fwrite(bytes, length, 1, file) == 1 && !fclose(file), suffix);
}

static void *load(const char *stem, const char *suffix)
{
    static char bytes[65536];
    require(fread(bytes, 1, sizeof bytes, open_file(stem, suffix, "r")) > 0, suffix);
    return bytes;
}

static ucp_address_t *own_address(size_t *length)
{
    ucp_address_t *address;
    OK(ucp_worker_get_address(worker, &address, length));
    return address;
}

static ucs_status_t publish(const char *stem)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = 4096,
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    ucp_mem_h memory;
    size_t length;
    void *packed = own_address(&length);
    store(stem, "address", packed, length);
    OK(ucp_mem_map(context, &params, &memory));
    OK(ucp_rkey_pack(context, memory, &packed, &length));
    store(stem, "rkey", packed, length);
    return ucp_mem_unmap(context, memory);
}

static ucs_status_t to_address(const ucp_address_t *address, ucp_ep_h *endpoint)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    return ucp_ep_create(worker, &params, endpoint);
}

static void ignore_error(void *argument, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)argument, (void)endpoint, (void)status;
}

static ucp_ep_h with_error_handling(ucp_ep_params_t params)
{
    ucp_ep_h endpoint;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = ignore_error;
    OK(ucp_ep_create(worker, &params, &endpoint));
    return endpoint;
}

static void on_request(ucp_conn_request_h request, void *argument)
{
    (void)argument;
    puts("a request has come");
    with_error_handling(
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

static void on_signal(int number)
{
    may_progress = number;
}

static void progress(void)
{
    if (!ucp_worker_progress(worker))
        usleep(1000);
}

static _Noreturn void serve(ucs_sock_addr_t at)
{
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = at,
        .conn_handler.cb = on_request,
    };
    ucp_listener_h listener;
    signal(SIGUSR1, on_signal);
    OK(ucp_listener_create(worker, &params, &listener));
    puts("listening");
    while (!may_progress)
        usleep(1000);
    for (;;)
        progress();
}

static ucs_status_t connect_to(ucs_sock_addr_t at)
{
    ucp_ep_h endpoint = with_error_handling((ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = at,
    });
    void *request = ucp_ep_flush_nbx(endpoint, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        progress();
    return ucp_request_check_status(request);
}

static ucs_status_t play(const char *part, const char *argument)
{
    struct sockaddr_in ip = {.sin_family = AF_INET, .sin_port = htons(atoi(argument))};
    ip.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    ucs_sock_addr_t at = {.addr = (struct sockaddr *)&ip, .addrlen = sizeof ip};
    ucp_ep_h endpoint;
    if (!strcmp(part, "publish"))
        return publish(argument);
    if (!strcmp(part, "address"))
        return to_address(load(argument, "address"), &endpoint);
    if (!strcmp(part, "listen"))
        serve(at);
    if (!strcmp(part, "connect"))
        return connect_to(at);
    OK(to_address(own_address(&(size_t){0}), &endpoint));
    return ucp_ep_rkey_unpack(endpoint, load(argument, "rkey"), &(ucp_rkey_h){NULL});
}

int main(int argc, char **argv)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    require(argc == 3, "reading the arguments");
    setvbuf(stdout, NULL, _IOLBF, 0);
    OK(ucp_init(&params, NULL, &context));
    OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    printf("ended with: %s\n", ucs_status_string(play(argv[1], argv[2])));
    _exit(0);
}
