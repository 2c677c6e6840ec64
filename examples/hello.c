/*
 * A first UCP program: one process sends a tagged message to another. Build and run it with
 *
 *     cc hello.c -o hello $(pkg-config --cflags --libs ucx) && ./hello
 *
 * The receiver passes its worker address to the sender through a pipe. In a real job the launcher
 * or a socket does that. Set UCX_LOG_LEVEL=info to see which transport carried the message.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define TAG 42

static void check(ucs_status_t status, const char *what)
{
    if (status != UCS_OK) {
        fprintf(stderr, "cannot %s: %s\n", what, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

/* A non-blocking call returns null if it is done, an error, or a request to progress. */
static ucs_status_t wait_for(ucp_worker_h worker, ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    ucs_status_t status;
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
        ucp_worker_progress(worker);
    }
    ucp_request_free(request);
    return status;
}

static void run_receiver(ucp_worker_h worker, FILE *to_sender)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    check(ucp_worker_query(worker, &attr), "get the worker's address");
    fwrite(attr.address, 1, attr.address_length, to_sender);
    check(fclose(to_sender) == 0 ? UCS_OK : UCS_ERR_IO_ERROR, "pass the address on");
    ucp_worker_release_address(worker, attr.address);

    /* A receive names no endpoint. It matches on the bits of the tag that its mask selects. */
    char text[64] = "";
    ucp_request_param_t param = {0};
    void *request = ucp_tag_recv_nbx(worker, text, sizeof text - 1, TAG, UINT64_MAX, &param);
    check(wait_for(worker, request), "receive");
    printf("received \"%s\"\n", text);
}

static void run_sender(ucp_worker_h worker, FILE *from_receiver)
{
    static char address[65536];
    size_t length = fread(address, 1, sizeof address, from_receiver);
    check(length > 0 ? UCS_OK : UCS_ERR_IO_ERROR, "read the receiver's address");
    fclose(from_receiver);

    ucp_ep_h endpoint;
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                              .address    = (const ucp_address_t *)address};
    check(ucp_ep_create(worker, &params, &endpoint), "create an endpoint");

    /* The buffer must stay as it is until the send has completed. */
    const char text[] = "Hello, UCX";
    ucp_request_param_t param = {0};
    check(wait_for(worker, ucp_tag_send_nbx(endpoint, text, sizeof text, TAG, &param)), "send");
    check(wait_for(worker, ucp_ep_close_nbx(endpoint, &param)), "close the endpoint");
}

int main(void)
{
    /* Fork first: each process needs a context of its own. */
    int ends[2];
    pid_t child = pipe(ends) == 0 ? fork() : -1;
    check(child >= 0 ? UCS_OK : UCS_ERR_IO_ERROR, "start the sender");
    close(ends[child == 0 ? 1 : 0]);

    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    check(ucp_init(&params, NULL, &context), "create a context");

    ucp_worker_h worker;
    ucp_worker_params_t worker_params = {0};
    check(ucp_worker_create(context, &worker_params, &worker), "create a worker");

    int sender_status = 0;
    if (child == 0) {
        run_sender(worker, fdopen(ends[0], "r"));
    } else {
        run_receiver(worker, fdopen(ends[1], "w"));
        /* The sender's close may need an answer, so go on progressing until it has exited. */
        while (waitpid(child, &sender_status, WNOHANG) == 0) {
            ucp_worker_progress(worker);
        }
    }

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    return sender_status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
