/* Settings, the choice of transports, and the library's manners as a guest. */
#include "harness.h"
#include "harness/capture.h"

#include <signal.h>

#define BARE_CASE(name, ...) CASE(name, .bare = true, __VA_ARGS__)

static ucs_status_t try_context(const char *prefix, ucp_context_h *context)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(prefix, NULL, &config);
    if (status == UCS_OK) {
        status = ucp_init(&tag_params, config, context);
        ucp_config_release(config);
    }
    return status;
}

static void expect_complaint(const char *variable, const char *value, const char *meant)
{
    capture_t output, errors;
    ucp_context_h context;
    setenv(variable, value, true);
    start_capture(&output, STDOUT_FILENO);
    start_capture(&errors, STDERR_FILENO);
    ucs_status_t status = try_context(NULL, &context);
    end_capture(&errors);
    end_capture(&output);
    unsetenv(variable);

    CHECK(UCS_STATUS_IS_ERR(status));
    EQUAL(strlen(output.text), 0);
    const char *culprit = strstr(errors.text, value);
    if (!strstr(errors.text, variable) || !culprit || !strstr(culprit + strlen(value), meant))
        fail("the complaint should name %s, %s and then %s: %s", variable, value, meant,
             errors.text);
}

BARE_CASE(a_misspelt_transport_is_an_error, .beyond_upstream = "complains on standard output")
{
    expect_complaint("UCX_TLS", "tpc", "tcp");
}

BARE_CASE(a_negative_size_is_an_error, .beyond_upstream = "accepts it")
{
    expect_complaint("UCX_RNDV_THRESH", "-5", "5");
}

/* The resources of a context as Open MPI reads them, in the form " tcp/lo self/memory ". */
static const char *resources_of(ucp_context_h context)
{
    static char list[1024];
    char *report, *rest;
    size_t size;
    FILE *stream = open_memstream(&report, &size);
    ucp_context_print_info(context, stream);
    fclose(stream);
    ucp_cleanup(context);

    char *end = stpcpy(list, " ");
    for (char *line = strtok_r(report, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char transport[32], device[32];
        if (sscanf(line, "# resource %*d : md %*d dev %*d flags -- %31[^/ \n\r]/%31[^/ \n\r]",
                   transport, device) == 2 && end < list + sizeof list - 70)
            end += sprintf(end, "%s/%s ", transport, device);
    }
    free(report);
    return list;
}

/* `present` and `absent` are lists of the starts of resources, such as "tcp/lo posix/". */
static void expect_resources(const char *prefix, const char *present, const char *absent)
{
    ucp_context_h context;
    OK(try_context(prefix, &context));
    const char *resources = resources_of(context);
    for (int wanted = 0; wanted < 2; wanted++) {
        char word[64] = " ";
        int used;
        for (const char *rest = wanted ? present : absent;
             sscanf(rest, "%62s%n", word + 1, &used) == 1; rest += used)
            if (!!strstr(resources, word) != wanted)
                fail("%s is %s:%s", word + 1, wanted ? "missing from" : "among", resources);
    }
}

BARE_CASE(transports_are_chosen_by_name)
{
    static const char *const choices[][3] = {
        {"all", "self/ posix/ tcp/lo", ""},
        {"tcp", "tcp/lo", "self/ posix/"},
        {"self,tcp", "self/ tcp/lo", "posix/"},
        {"posix", "posix/", "self/ tcp/ cma/"},
        {"sm", "posix/", "self/ tcp/"},
        {"shm,self", "posix/ self/", "tcp/"},
        {"mm", "posix/", "self/ tcp/"},
        {"^tcp", "self/ posix/", "tcp/"},
        {"^sm,self", "tcp/lo", "self/ posix/ cma/"},
    };
    for (size_t i = 0; i < LENGTH(choices); i++) {
        note("UCX_TLS=%s", choices[i][0]);
        setenv("UCX_TLS", choices[i][0], true);
        expect_resources(NULL, choices[i][1], choices[i][2]);
    }
}

BARE_CASE(network_devices_are_chosen_by_name)
{
    setenv("UCX_TLS", "all", true);
    setenv("UCX_NET_DEVICES", "lo", true);
    expect_resources(NULL, "tcp/lo posix/ self/", "");

    ucp_context_h context;
    setenv("UCX_NET_DEVICES", "absent0", true);
    setenv("UCX_TLS", "tcp", true);
    CHECK(UCS_STATUS_IS_ERR(try_context(NULL, &context)));
}

BARE_CASE(device_lists_narrow_the_choice)
{
    static const char *const choices[][4] = {
        {"UCX_NET_DEVICES", "", "self/ posix/", "tcp/"},
        {"UCX_SHM_DEVICES", "", "self/ tcp/", "posix/ cma/"},
        {"UCX_SHM_DEVICES", "^memory", "self/ tcp/", "posix/ cma/"},
        {"UCX_SHM_DEVICES", "memory", "posix/", ""},
        {"UCX_SELF_DEVICES", "", "posix/ tcp/", "self/"},
    };
    setenv("UCX_TLS", "all", true);
    for (size_t i = 0; i < LENGTH(choices); i++) {
        note("%s=%s", choices[i][0], choices[i][1]);
        setenv(choices[i][0], choices[i][1], true);
        expect_resources(NULL, choices[i][2], choices[i][3]);
        setenv(choices[i][0], "all", true);
    }
}

BARE_CASE(an_unknown_transport_fails_only_if_none_is_left)
{
    ucp_config_t *config;
    ucp_context_h context;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "TLS", "junk"));
    STATUS(ucp_init(&tag_params, config, &context), UCS_ERR_NO_DEVICE);
    ucp_config_release(config);

    capture_t log;
    setenv("UCX_TLS", "self,psoix", true);
    start_capture(&log, log_descriptor());
    expect_resources(NULL, "self/", "posix/");
    end_capture(&log);
    CHECK(strstr(log.text, "WARN") && strstr(log.text, "psoix"));
}

BARE_CASE(a_modified_setting_is_checked_and_printed)
{
    char *text;
    size_t size;
    ucp_config_t *config;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "SEG_SIZE", "3M"));
    STATUS(ucp_config_modify(config, "SEG_SIZE", "junk"), UCS_ERR_INVALID_PARAM);
    STATUS(ucp_config_modify(config, "NO_SUCH_SETTING", "1"), UCS_ERR_INVALID_PARAM);
    FILE *stream = open_memstream(&text, &size);
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    CHECK(strstr(text, "\nUCX_SEG_SIZE=3M\n"));
    free(text);
    ucp_config_release(config);
}

BARE_CASE(a_prefixed_variable_wins_for_its_reader)
{
    setenv("UCX_TLS", "tcp", true);
    setenv("MPI_UCX_TLS", "self", true);
    expect_resources("MPI", "self/", "tcp/");
    expect_resources("OSHMEM", "tcp/", "self/");
    expect_resources(NULL, "tcp/", "self/");
}

BARE_CASE(a_modified_setting_wins_over_the_environment)
{
    ucp_config_t *config;
    ucp_context_h context;
    setenv("UCX_TLS", "tcp", true);
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "TLS", "self"));
    CHECK(UCS_STATUS_IS_ERR(ucp_config_modify(config, "RNDV_THRESH", "plenty")));
    OK(ucp_init(&tag_params, config, &context));
    ucp_config_release(config);
    const char *resources = resources_of(context);
    CHECK(strstr(resources, " self/") && !strstr(resources, " tcp/"));
}

/* Sends a message between two workers of this process, or from one to itself. */
static void expect_route(const char *transports, bool to_itself, const char *expected)
{
    note("UCX_TLS=%s", transports);
    setenv("UCX_TLS", transports, true);
    ucp_context_h context = new_context(&tag_params);
    ucp_worker_h from = new_worker(context, UCS_THREAD_MODE_SINGLE);
    me.worker = to_itself ? from : new_worker(context, UCS_THREAD_MODE_SINGLE);

    ucp_address_t *address;
    size_t length;
    ucp_ep_h endpoint;
    OK(ucp_worker_get_address(me.worker, &address, &length));
    ucp_ep_params_t params = to_address(address);
    STATUS(ucp_ep_create(from, &params, &endpoint), expected ? UCS_OK : UCS_ERR_UNREACHABLE);
    ucp_worker_release_address(me.worker, address);

    if (expected) {
        op_t send, receive;
        start_receive(&receive, 1, EXACT, 100000);
        start_send(&send, endpoint, 1, 100000, 1);
        WAIT_UNTIL((ucp_worker_progress(from), send.done && receive.done));
        finish_send(&send);
        finish_receive(&receive, 1, 100000, 1);
        /* Upstream adds a second transport for large messages. */
        CHECK(uses_transport(endpoint, expected) || (options.upstream && strchr(transports, ',')));
    }
    if (!to_itself)
        ucp_worker_destroy(me.worker);
    ucp_worker_destroy(from);
    ucp_cleanup(context);
}

BARE_CASE(an_endpoint_takes_the_nearest_transport)
{
    expect_route("self,sm,tcp", true, "self");
    expect_route("self,sm,tcp", false, "posix");
    expect_route("self,tcp", false, "tcp");
    expect_route("sm", true, "posix");
    expect_route("tcp", true, "tcp");
}

BARE_CASE(a_peer_without_a_common_transport_is_unreachable)
{
    expect_route("self", false, NULL);
}

/* What a message between two workers logs when UCX_PROTO_INFO has this value. */
static const char *protocols_logged(const char *value)
{
    static capture_t errors;
    setenv("UCX_PROTO_INFO", value, true);
    start_capture(&errors, STDERR_FILENO);
    expect_route("tcp", false, "tcp");
    end_capture(&errors);
    note("UCX_PROTO_INFO=%s", value);
    return errors.text;
}

BARE_CASE(the_chosen_protocols_are_logged_on_request, .beyond_upstream = "words them otherwise")
{
    EQUAL(strlen(protocols_logged("n")), 0);
    const char *log = protocols_logged("y");
    CHECK(strstr(log, "ucp_tag_send") && strstr(log, "ucp_put") && strstr(log, "tcp/lo"));
    CHECK(strstr(log, "eager costs") && !strstr(log, "UCX_RNDV_THRESH"));

    setenv("UCX_RNDV_THRESH", "5000", true);
    log = protocols_logged("*tag*");
    CHECK(strstr(log, "0..4999") && strstr(log, "5000..inf") && strstr(log, "UCX_RNDV_THRESH"));
    CHECK(!strstr(log, "ucp_put"));
}

BARE_CASE(the_library_is_a_quiet_guest, .beyond_upstream = "installs signal handlers")
{
    capture_t output;
    setenv("UCX_LOG_LEVEL", "debug", true);
    start_capture(&output, STDOUT_FILENO);
    expect_route("sm", false, "posix");
    expect_route("tcp", false, "tcp");
    me.worker = new_worker(new_context(&tag_params), UCS_THREAD_MODE_MULTI);
    end_capture(&output);
    EQUAL(strlen(output.text), 0);

    /* A handler cannot be inherited through exec, so any would be the library's. */
    for (int number = 1; number < SIGRTMAX; number++) {
        struct sigaction action;
        note("signal %d", number);
        if (!sigaction(number, NULL, &action))
            CHECK(action.sa_handler == SIG_DFL ||
                  (action.sa_handler == SIG_IGN && number != SIGPIPE));
    }
}
