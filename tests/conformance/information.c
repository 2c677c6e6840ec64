/* What the library says about itself and its objects. */
#include "harness/layout.h"

/* The text that a call prints to `stream`. The next use overwrites it. */
#define PRINTED(call)                                                                          \
    ({                                                                                         \
        FILE *stream = fmemopen(memset(printed, 0, sizeof printed), sizeof printed - 1, "w");  \
        call;                                                                                  \
        fclose(stream);                                                                        \
        printed;                                                                               \
    })

static char printed[256 * KIB];

static void expect_words(const char *text, const char *words)
{
    if (!strstr(text, words))
        fail("'%s' is missing from:\n%s", words, text);
}

CASE(the_version_is_that_of_the_headers)
{
    unsigned major, minor, release;
    char expected[40];
    ucp_get_version(&major, &minor, &release);
    CHECK(major == UCP_API_MAJOR && minor == UCP_API_MINOR);
    sprintf(expected, "%u.%u.%u", major, minor, release);
    CHECK(!strcmp(ucp_get_version_string(), expected));

    ucp_lib_attr_t library = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    OK(ucp_lib_query(&library));
    EQUAL(library.max_thread_level, UCS_THREAD_MODE_MULTI);
}

CASE(a_client_of_an_older_release_is_served)
{
    ucp_context_h context;
    OK(ucp_init_version(1, 10, &tag_params, NULL, &context));
    ucp_cleanup(context);
}

CASE(a_worker_has_the_thread_mode_that_it_asked_for)
{
    for (ucs_thread_mode_t mode = 0; mode < UCS_THREAD_MODE_LAST; mode++) {
        ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
        ucp_worker_h worker = new_worker(me.context, mode);
        OK(ucp_worker_query(worker, &attributes));
        EQUAL(attributes.thread_mode, mode);
        ucp_worker_destroy(worker);
    }
}

CASE(a_long_name_is_cut)
{
    char name[5000] = {0};
    ucp_worker_h worker;
    ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_NAME,
                                  .name = memset(name, 'n', sizeof name - 1)};
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_NAME};
    OK(ucp_worker_create(me.context, &params, &worker));
    OK(ucp_worker_query(worker, &attributes));
    EQUAL(strnlen(attributes.name, sizeof attributes.name), UCP_ENTITY_NAME_MAX - 1);
    ucp_worker_destroy(worker);
}

CASE(a_datatype_tells_its_packed_size)
{
    for (layout_t layout = CONTIGUOUS; layout <= GENERIC; layout++) {
        data_t data;
        make(&data, layout, blank(4000), 4000);
        ucp_datatype_attr_t attributes = {
            .field_mask = UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE | UCP_DATATYPE_ATTR_FIELD_BUFFER |
                          UCP_DATATYPE_ATTR_FIELD_COUNT,
            .buffer = data.buffer,
            .count = data.count,
        };
        OK(ucp_dt_query(data.datatype, &attributes));
        EQUAL(attributes.packed_size, 4000);
        unmake(&data);
        discard(data.bytes);
    }
}

CASE(a_request_describes_itself)
{
    op_t op;
    char text[20];
    ucp_request_attr_t attributes = {
        .field_mask = UCP_REQUEST_ATTR_FIELD_STATUS | UCP_REQUEST_ATTR_FIELD_MEM_TYPE |
                      UCP_REQUEST_ATTR_FIELD_INFO_STRING | UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE,
        .debug_string = memset(text, 'x', sizeof text),
        .debug_string_size = 10,
    };
    greet();
    if (RECEIVER) {
        BARRIER();
        return receive_message(1, 100);
    }
    start_sync_send(&op, EP, 1, 100, 1);
    OK(ucp_request_query(op.request, &attributes));
    CHECK(attributes.status == UCS_INPROGRESS && attributes.mem_type == UCS_MEMORY_TYPE_HOST);
    CHECK(strnlen(text, sizeof text) < 10 && text[10] == 'x');
    BARRIER();
    finish_send(&op);
    CHECK(!ucp_request_alloc(me.worker));
}

CASE(the_settings_are_printed_as_variables)
{
    ucp_config_t *config;
    OK(ucp_config_read(NULL, NULL, &config));
    OK(ucp_config_modify(config, "TLS", "self,tcp"));
    const ucs_config_print_flags_t flags = UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_HEADER;
    expect_words(PRINTED(ucp_config_print(config, stream, "Title", flags)), "# Title");
    expect_words(printed, "\nUCX_TLS=self,tcp\n");
    ucp_config_release(config);
}

CASE(objects_print_what_they_use)
{
    greet();
    expect_words(PRINTED(ucp_context_print_info(me.context, stream)), options.transport);
    expect_words(PRINTED(ucp_worker_print_info(me.worker, stream)), "UCP worker");
    expect_words(PRINTED(ucp_ep_print_info(EP, stream)), "UCP endpoint");
    expect_words(printed, options.transport);
    expect_words(PRINTED(ucp_mem_print_info("1m", me.context, stream)), "UCP memory allocation");
}

CASE(a_longer_message_is_expected_to_take_longer)
{
    double shorter = 0;
    greet();
    for (size_t size = 8; size <= 64 * MIB; size *= 64) {
        ucp_ep_evaluate_perf_param_t question = {UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, size};
        ucp_ep_evaluate_perf_attr_t answer = {.field_mask = UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME};
        OK(ucp_ep_evaluate_perf(EP, &question, &answer));
        CHECK(answer.estimated_time > shorter && answer.estimated_time < 10);
        shorter = answer.estimated_time;
    }
}
