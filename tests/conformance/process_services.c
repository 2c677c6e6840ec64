/* What libucs keeps for the whole process: options, log handlers, signals and kinds of memory. */
#include "harness/capture.h"

#include <dlfcn.h>
#include <signal.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/stubs.h>

/* No installed header declares these. */
void ucs_debug_disable_signals(void);
extern const char *ucm_log_level_names[];

static char heard[4096];
static ucs_log_func_rc_t verdict;

static ucs_log_func_rc_t listen_in(const char *file, unsigned line, const char *function,
                                   ucs_log_level_t level, const ucs_log_component_config_t *from,
                                   const char *format, va_list arguments)
{
    char text[256];
    size_t used = strlen(heard);
    CHECK(file && line && function);
    vsnprintf(text, sizeof text, format, arguments);
    snprintf(heard + used, sizeof heard - used, "%s %s %s;", from->name, ucs_log_level_names[level],
             text);
    return verdict;
}

static ucs_status_t read_settings(void)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status == UCS_OK)
        ucp_config_release(config);
    return status;
}

CASE(a_log_handler_stops_a_message_or_passes_it_on, .bare = true)
{
    capture_t log;
    unsigned before = ucs_log_num_handlers();
    start_capture(&log, log_descriptor());
    ucs_log_push_handler(listen_in);
    EQUAL(ucs_log_num_handlers(), before + 1);
    verdict = UCS_LOG_FUNC_RC_STOP;
    ucs_warn("kept %d%%", 1);
    verdict = UCS_LOG_FUNC_RC_CONTINUE;
    ucs_error("passed %s", "on");
    ucs_log_pop_handler();
    ucs_warn("unheard");
    end_capture(&log);
    SAME_TEXT(heard, "UCX WARN kept 1%;UCX ERROR passed on;");
    CHECK(!strstr(log.text, "kept") && strstr(log.text, "passed on") && strstr(log.text, "unheard"));
}

CASE(a_log_handler_gets_the_messages_of_the_library, .bare = true)
{
    capture_t log;
    start_capture(&log, log_descriptor());
    ucs_log_push_handler(listen_in);
    setenv("UCX_RNDV_THRESH", "%s-lots", 1);
    STATUS(read_settings(), UCS_ERR_INVALID_PARAM);
    end_capture(&log);
    CHECK(strstr(heard, "UCX ERROR ") && strstr(heard, "%s-lots"));
    SAME_TEXT(log.text, "");
}

static ucs_pgt_dir_t *new_directory(UNUSED const ucs_pgtable_t *table)
{
    return malloc(sizeof(ucs_pgt_dir_t));
}

static void free_directory(UNUSED const ucs_pgtable_t *table, ucs_pgt_dir_t *directory)
{
    free(directory);
}

CASE(a_table_and_a_stack_are_logged_at_the_level_that_is_asked_for, .bare = true)
{
    ucs_pgt_region_t region = {0x7000, 0x8000};
    ucs_pgtable_t table;
    capture_t log;
    OK(ucs_pgtable_init(&table, new_directory, free_directory));
    OK(ucs_pgtable_insert(&table, &region));
    for (ucs_log_level_t level = UCS_LOG_LEVEL_WARN; level <= UCS_LOG_LEVEL_DIAG; level++) {
        start_capture(&log, log_descriptor());
        ucs_pgtable_dump(&table, level);
        end_capture(&log);
        EQUAL(strstr(log.text, "[0x7000..0x8000]") != NULL, level == UCS_LOG_LEVEL_WARN);
        start_capture(&log, log_descriptor());
        ucs_log_print_backtrace(level);
        end_capture(&log);
        EQUAL(strstr(log.text, "WARN") != NULL, level == UCS_LOG_LEVEL_WARN);
    }
}

CASE(an_empty_function_returns_what_its_name_says, .bare = true)
{
    CHECK(ucs_empty_function_return_one() == 1 && !ucs_empty_function_return_zero_size_t());
    STATUS(ucs_empty_function_return_busy(), UCS_ERR_BUSY);
    STATUS(ucs_empty_function_return_bc_ep_timeout(), UCS_ERR_ENDPOINT_TIMEOUT);
    STATUS(UCS_PTR_STATUS(ucs_empty_function_return_ptr_no_resource()), UCS_ERR_NO_RESOURCE);
}

CASE(a_thread_is_named_and_indented_in_the_log, .bare = true)
{
    capture_t log;
    start_capture(&log, log_descriptor());
    ucs_log_set_thread_name("worker%d", 7);
    ucs_log_indent(2);
    ucs_warn("deep");
    ucs_log_indent(-1);
    ucs_log_print_compact("as it is");
    ucs_log_flush();
    end_capture(&log);
    EQUAL(ucs_log_get_current_indent(), 1);
    CHECK(strstr(log.text, ":worker7]") && strstr(log.text, "WARN      deep\n"));
    CHECK(strstr(log.text, "as it is\n"));
}

CASE(a_global_option_takes_effect_and_is_read_back, .bare = true)
{
    char value[32];
    capture_t log;
    ucs_global_opts_t copy;
    start_capture(&log, log_descriptor());
    OK(ucs_global_opts_set_value("LOG_LEVEL", "info"));
    OK(read_settings());
    CHECK(ucs_log_is_enabled(UCS_LOG_LEVEL_INFO) && !ucs_log_is_enabled(UCS_LOG_LEVEL_DEBUG));
    STATUS(ucs_global_opts_set_value("LOG_LEVEL", "loud"), UCS_ERR_INVALID_PARAM);
    OK(ucs_global_opts_get_value("LOG_LEVEL", value, sizeof value));
    OK(ucs_global_opts_set_value("LOG_PRINT_ENABLE", "y"));
    ucs_print("shown");
    end_capture(&log);
    SAME_TEXT(value, "INFO");
    CHECK(strstr(log.text, "loud") && strstr(log.text, "shown"));

    OK(ucs_global_opts_set_value("MODULES", "^cuda"));
    OK(ucs_global_opts_get_value("MODULES", value, sizeof value));
    SAME_TEXT(value, "^cuda");
    STATUS(ucs_global_opts_set_value("TLS", "tcp"), UCS_ERR_NO_ELEM);
    STATUS(ucs_global_opts_get_value("NO_SUCH", value, sizeof value), UCS_ERR_NO_ELEM);
    CHECK(ucs_global_opts_is_read_only("LOG_FILE") && !ucs_global_opts_is_read_only("LOG_LEVEL"));
    OK(ucs_global_opts_clone(&copy));
    EQUAL(copy.log_component.log_level, UCS_LOG_LEVEL_INFO);

    start_capture(&log, STDOUT_FILENO);
    ucs_global_opts_print(stdout, UCS_CONFIG_PRINT_CONFIG);
    end_capture(&log);
    CHECK(strstr(log.text, "UCX_LOG_LEVEL=INFO\n") && strstr(log.text, "UCX_MODULES=^cuda\n"));
}

static bool is_caught(int number)
{
    struct sigaction action;
    CHECK(!sigaction(number, NULL, &action));
    return action.sa_handler != SIG_DFL;
}

CASE(a_program_takes_its_signals_back, .bare = true,
     .beyond_upstream = "reads the setting as it loads")
{
    setenv("UCX_HANDLE_ERRORS", "bt", 1);
    ucs_debug_disable_signal(SIGFPE);
    OK(read_settings());
    CHECK(is_caught(SIGSEGV) && is_caught(SIGBUS) && !is_caught(SIGFPE));
    signal(SIGBUS, SIG_IGN);
    ucs_debug_disable_signals();
    CHECK(!is_caught(SIGSEGV) && !is_caught(SIGILL) && signal(SIGBUS, SIG_DFL) == SIG_IGN);
}

CASE(a_kind_of_memory_is_recorded_and_cut, .bare = true)
{
    const char *base = (const char *)(64 * MIB);
    ucs_memory_info_t info;
    STATUS(ucs_memtype_cache_lookup(NULL, 0, NULL), UCS_ERR_NO_ELEM);
    CHECK(ucs_memtype_cache_is_empty());
    ucs_memtype_cache_update(base, 3 * KIB, UCS_MEMORY_TYPE_CUDA, 5, UCS_MEM_FLAG_REGISTRABLE);
    OK(ucs_memtype_cache_lookup(base + KIB, KIB, &info));
    CHECK(info.type == UCS_MEMORY_TYPE_CUDA && info.sys_dev == 5 && info.mem_flags);
    CHECK(info.base_address == base && info.alloc_length == 3 * KIB);

    ucs_memtype_cache_remove(base + KIB, KIB);
    STATUS(ucs_memtype_cache_lookup(base + KIB, 1, &info), UCS_ERR_NO_ELEM);
    OK(ucs_memtype_cache_lookup(base + 2 * KIB, KIB, &info));
    EQUAL(info.type, UCS_MEMORY_TYPE_CUDA);
    OK(ucs_memtype_cache_lookup(base, 2 * KIB, &info));
    EQUAL(info.type, UCS_MEMORY_TYPE_UNKNOWN);
    CHECK(!ucs_memtype_cache_is_empty());
    ucs_memtype_cache_remove(base, 3 * KIB);
    CHECK(ucs_memtype_cache_is_empty());
}

CASE(modes_and_levels_have_names, .bare = true)
{
    SAME_TEXT(ucs_thread_mode_names[UCS_THREAD_MODE_SERIALIZED], "serialized");
    SAME_TEXT(ucs_async_mode_names[UCS_ASYNC_MODE_THREAD_MUTEX], "thread_mutex");
    SAME_TEXT(ucm_log_level_names[UCS_LOG_LEVEL_TRACE], "TRACE");
    CHECK(!ucm_log_level_names[UCS_LOG_LEVEL_TRACE + 1]);
}

/* UCC's plug-ins call libm without linking to it. */
CASE(libucs_brings_libm_with_it, .bare = true)
{
    void *library = dlopen("libucs.so.0", RTLD_NOW);
    CHECK(library && dlsym(library, "log2"));
}
