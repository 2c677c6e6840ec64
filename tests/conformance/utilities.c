/* The strings, socket addresses, log and facts of libucs, and what upstream's tools import. */
#include "harness/capture.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucp/api/device/ucp_host.h>
#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/string_set.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/string.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/sys/uid.h>

CASE(copies_are_terminated_and_stay_within_their_size, .bare = true)
{
    char text[] = "#######";
    CHECK(ucs_strncpy_safe(text, "ab", 5) == text && !memcmp(text, "ab\0####", 8));
    ucs_strncpy_zero(text, "c", 5);
    CHECK(!memcmp(text, "c\0\0\0\0##", 8));
    ucs_strncpy_zero(text, "too long", 5);
    CHECK(!memcmp(text, "too \0##", 8));
    ucs_snprintf_safe(text, 3, "%d", 1234);
    CHECK(!memcmp(text, "12\0 \0##", 8));
    ucs_snprintf_zero(text, 6, "%.1f", 0.5);
    CHECK(!memcmp(text, "0.5\0\0\0#", 8));
}

CASE(sizes_and_flags_have_names, .bare = true)
{
    const char *flags[] = {"a", "b", "c", NULL};
    char text[32];
    size_t size;
    SAME_TEXT(ucs_memunits_to_str(1536 * KIB, text, sizeof text), "1536K");
    SAME_TEXT(ucs_memunits_to_str(UCS_MEMUNITS_AUTO, text, sizeof text), "auto");
    SAME_TEXT(ucs_memunits_range_str(0, UCS_MEMUNITS_INF, text, sizeof text), "0..inf");
    SAME_TEXT(ucs_memunits_range_str(MIB, MIB, text, sizeof text), "1M");
    SAME_TEXT(ucs_flags_str(text, sizeof text, 5, flags), "a,c");
    OK(ucs_str_to_memunits("3mb", &size));
    EQUAL(size, 3 * MIB);
    STATUS(ucs_str_to_memunits("3x", &size), UCS_ERR_INVALID_PARAM);
    SAME_TEXT(ucs_memory_type_names[UCS_MEMORY_TYPE_ROCM_MANAGED], "rocm-managed");
    SAME_TEXT(ucs_memory_type_descs[UCS_MEMORY_TYPE_UNKNOWN], "unknown");
}

CASE(a_string_buffer_grows_unless_it_is_fixed, .bare = true)
{
    char storage[] = "########";
    UCS_STRING_BUFFER_FIXED(fixed, storage, 6);
    ucs_string_buffer_t growing = UCS_STRING_BUFFER_INITIALIZER;
    SAME_TEXT(ucs_string_buffer_cstr(&fixed), "");
    for (int i = 0; i < 1000; i++) {
        ucs_string_buffer_appendf(&fixed, "%03d,", i);
        ucs_string_buffer_appendf(&growing, "%03d, ", i);
    }
    CHECK(!memcmp(storage, "000,0\0##", 9));
    ucs_string_buffer_rtrim(&growing, NULL);
    SAME_TEXT(ucs_string_buffer_cstr(&growing) + 5 * 998, "998, 999,");
    ucs_string_buffer_rtrim(&growing, "9, ");
    SAME_TEXT(ucs_string_buffer_cstr(&growing) + 5 * 998, "998");
    ucs_string_buffer_cleanup(&growing);
}

CASE(a_string_set_prints_each_once_in_order, .bare = true)
{
    const char *words[] = {"tcp", "cma", "self", "tcp", "posix"};
    ucs_string_buffer_t text;
    ucs_string_set_t set;
    ucs_string_buffer_init(&text);
    ucs_string_set_init(&set);
    CHECK(ucs_string_set_is_empty(&set));
    for (size_t i = 0; i < LENGTH(words); i++)
        OK(ucs_string_set_add(&set, words[i]));
    CHECK(!ucs_string_set_is_empty(&set));
    OK(ucs_string_set_print_sorted(&set, &text, ", "));
    SAME_TEXT(ucs_string_buffer_cstr(&text), "cma, posix, self, tcp");
    ucs_string_set_cleanup(&set);
    ucs_string_buffer_cleanup(&text);
}

CASE(socket_addresses_are_read_and_written, .bare = true)
{
    const char *texts[][2] = {
        {"127.0.0.2", "127.0.0.2:9"}, {"127.0.0.2:258", "127.0.0.2:258"}, {"::1", "::1%0:9"},
        {"[::1]", "::1%0:9"}, {"[::1]:258", "::1%0:258"},
    };
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    char shown[UCS_SOCKADDR_STRING_LEN];
    capture_t log;
    uint16_t port;
    size_t size;
    for (size_t i = 0; i < LENGTH(texts); i++) {
        memset(&storage, 0, sizeof storage);
        OK(ucs_sock_ipportstr_to_sockaddr(texts[i][0], 9, &storage));
        SAME_TEXT(ucs_sockaddr_str(address, shown, sizeof shown), texts[i][1]);
    }
    OK(ucs_sockaddr_sizeof(address, &size));
    OK(ucs_sockaddr_get_port(address, &port));
    CHECK(size == sizeof(struct sockaddr_in6) && port == 258);
    OK(ucs_sock_ipstr_to_sockaddr("127.0.0.3", &storage));
    OK(ucs_sock_port_from_string("65535", &port));
    OK(ucs_sockaddr_set_port(address, port));
    SAME_TEXT(ucs_sockaddr_str(address, shown, sizeof shown), "127.0.0.3:65535");
    OK(ucs_sockaddr_set_inaddr_any(address, AF_INET));
    EQUAL(((struct sockaddr_in *)address)->sin_addr.s_addr, INADDR_ANY);

    start_capture(&log, log_descriptor());
    address->sa_family = AF_UNIX;
    STATUS(ucs_sockaddr_sizeof(address, &size), UCS_ERR_INVALID_PARAM);
    STATUS(ucs_sock_ipportstr_to_sockaddr("127.0.0.1:65536", 0, &storage), UCS_ERR_INVALID_ADDR);
    STATUS(ucs_sock_port_from_string("8x", &port), UCS_ERR_INVALID_ADDR);
    end_capture(&log);
    CHECK(strstr(log.text, "8x"));
}

CASE(a_socket_gets_an_option_and_is_closed_once, .bare = true)
{
    int socket_fd = socket(AF_INET, SOCK_STREAM, 0), number = socket_fd, on = 1, found = 0;
    OK(ucs_socket_setopt(socket_fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
    getsockopt(socket_fd, SOL_SOCKET, SO_REUSEADDR, &found, &(socklen_t){sizeof found});
    ucs_close_fd(&socket_fd);
    ucs_close_fd(&socket_fd);
    CHECK(found && socket_fd == -1 && fcntl(number, F_GETFD) == -1);
}

CASE(a_client_logs_under_its_own_name_and_level, .bare = true)
{
    ucs_log_component_config_t mine = {UCS_LOG_LEVEL_DEBUG, "MINE", "*"};
    capture_t log;
    start_capture(&log, log_descriptor());
    ucs_log_component(UCS_LOG_LEVEL_DEBUG, &mine, "one %d\ntwo %s", 1, "%n");
    ucs_log_component(UCS_LOG_LEVEL_TRACE, &mine, "hidden");
    ucs_info("hidden");
    ucs_warn("%.1f", 2.5);
    end_capture(&log);
    CHECK(strstr(log.text, "utilities.c:") && !strstr(log.text, "hidden"));
    CHECK(strstr(log.text, " MINE DEBUG one 1\n") && strstr(log.text, " MINE DEBUG two %n\n"));
    CHECK(strstr(log.text, " UCX  WARN  2.5\n"));
    SAME_TEXT(ucs_log_level_names[UCS_LOG_LEVEL_TRACE_POLL], "POLL");
}

CASE(the_macros_follow_the_level_of_the_library, .bare = true)
{
    ucp_config_t *config;
    OK(ucp_config_read(NULL, NULL, &config));
    CHECK(!ucs_log_is_enabled(UCS_LOG_LEVEL_DIAG));
    OK(ucp_config_modify(config, "LOG_LEVEL", "diag"));
    CHECK(ucs_log_is_enabled(UCS_LOG_LEVEL_DIAG) && !ucs_log_is_enabled(UCS_LOG_LEVEL_INFO));
    ucp_config_release(config);
}

CASE(unknown_devices_are_no_distance_apart, .bare = true)
{
    ucs_sys_dev_distance_t distance = {1, 1};
    OK(ucs_topo_get_distance(UCS_SYS_DEVICE_ID_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN, &distance));
    CHECK(distance.latency == 0 && distance.bandwidth > 1e15);
    distance.latency = 1;
    ucs_topo_get_memory_distance(UCS_SYS_DEVICE_ID_UNKNOWN, &distance);
    CHECK(distance.latency == 0);
    SAME_TEXT(ucs_topo_sys_device_get_name(UCS_SYS_DEVICE_ID_UNKNOWN), "<unknown>");
}

CASE(async_contexts_are_made_in_each_mode, .bare = true)
{
    for (ucs_async_mode_t mode = 0; mode < UCS_ASYNC_MODE_LAST; mode++) {
        ucs_async_context_t *context = NULL;
        OK(ucs_async_context_create(mode, &context));
        CHECK(context);
        ucs_async_context_destroy(context);
    }
}

CASE(the_processes_of_a_host_share_a_system_id, .bare = true)
{
    int ends[2];
    uint64_t theirs = 0;
    CHECK(!pipe(ends));
    if (!fork())
        _exit(write(ends[1], &(uint64_t){ucs_get_system_id()}, sizeof theirs) < 0);
    CHECK(read(ends[0], &theirs, sizeof theirs) == sizeof theirs && wait(NULL) > 0);
    CHECK(theirs && theirs == ucs_get_system_id());
}

CASE(what_is_absent_says_so, .bare = true, .beyond_upstream = "has these features")
{
    ucp_device_mem_list_params_t params = {0};
    ucp_device_local_mem_list_h local;
    ucp_device_remote_mem_list_h remote;
    STATUS(ucp_device_local_mem_list_create(&params, &local), UCS_ERR_UNSUPPORTED);
    STATUS(ucp_device_remote_mem_list_create(&params, &remote), UCS_ERR_UNSUPPORTED);
}

/* No installed header declares these. */
typedef struct {
    unsigned columns;
    const char *prefix;
    int equal_widths;
} table_config_t;

void ucs_table_init(void *table, const table_config_t *config);
void ucs_table_add_row(void *table, unsigned *row);
void ucs_table_add_separator(void *table);
void ucs_table_row_add_cell_empty(void *table, unsigned row, unsigned span);
void ucs_table_row_add_cell_fmt(void *table, unsigned row, unsigned span, unsigned align,
                                const char *format, ...);
void ucs_table_print(void *table);
void ucs_table_cleanup(void *table);
void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                            const char *format, ...);
uint64_t ucs_generate_uuid(uint64_t seed);
size_t ucs_get_page_size(void);
long ucs_sys_get_num_cpus(void);
int ucs_sys_getaffinity(cpu_set_t *set);
double ucs_get_cpu_clocks_per_sec(void);
const char *ucs_sys_get_lib_path(void);

CASE(a_table_is_printed_in_a_frame, .bare = true)
{
    uint64_t table[6];
    unsigned first, second;
    capture_t output;
    ucs_table_init(table, &(table_config_t){2, "# ", true});
    ucs_table_add_row(table, &first);
    ucs_table_add_separator(table);
    ucs_table_add_row(table, &second);
    ucs_table_row_add_cell_fmt(table, first, 2, 0, "%s", "both");
    ucs_table_row_add_cell_fmt(table, second, 1, 1, "%.1f", 1.5);
    ucs_table_row_add_cell_empty(table, second, 1);
    start_capture(&output, STDOUT_FILENO);
    ucs_table_print(table);
    end_capture(&output);
    ucs_table_cleanup(table);
    SAME_TEXT(output.text, "# +-----+-----+\n# | both      |\n# +-----+-----+\n"
                           "# | 1.5 |     |\n# +-----+-----+\n");
}

CASE(facts_agree_with_the_c_library, .bare = true)
{
    cpu_set_t theirs, ours;
    CHECK(!sched_getaffinity(0, sizeof theirs, &theirs) && !ucs_sys_getaffinity(&ours));
    CHECK(CPU_EQUAL(&theirs, &ours));
    EQUAL(ucs_get_page_size(), getpagesize());
    EQUAL(ucs_sys_get_num_cpus(), sysconf(_SC_NPROCESSORS_CONF));
    CHECK(ucs_get_cpu_clocks_per_sec() >= 1e6);
    CHECK(ucs_generate_uuid(1) != ucs_generate_uuid(1));
    CHECK(!access(ucs_sys_get_lib_path(), R_OK));
}

CASE(a_fatal_error_is_shown_and_ends_the_process, .bare = true)
{
    capture_t errors;
    int outcome;
    start_capture(&errors, STDERR_FILENO);
    if (!fork()) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        ucs_fatal_error_format("client.c", 7, "main", "%d is too many", 3);
        _exit(0);
    }
    wait(&outcome);
    end_capture(&errors);
    CHECK(WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGABRT);
    CHECK(strstr(errors.text, "client.c:7") && strstr(errors.text, "3 is too many"));
}
