/* The library's manners when its program goes wrong. */
#include "faults.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

CASE(ten_thousand_leaked_requests_give_one_line, .bare = true)
{
    setenv("UCX_LOG_LEVEL", "warn", true);
    capture_log();
    open_worker(0);
    ucp_ep_h endpoint = endpoint_between(me.worker, me.worker);
    for (int i = 0; i < 5000; i++) {
        ucp_tag_recv_nbx(me.worker, NULL, 0, 1, EXACT, &no_params);
        ucp_tag_send_sync_nbx(endpoint, NULL, 0, 2, &no_params);
        ucp_worker_progress(me.worker);
    }
    ucp_worker_destroy(me.worker);
    ucp_cleanup(me.context);
    const char *log = captured_log();
    CHECK(strstr(log, "10000 requests") && !strchr(log, '\n')[1]);
}

/* What a process prints if it crashes after `preparation`. */
static const char *last_words(void (*preparation)(void))
{
    int status;
    capture_log();
    if (!fork()) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        unsetenv("UCX_LOG_LEVEL");
        preparation();
        raise(SIGSEGV);
        _exit(0);
    }
    wait(&status);
    const char *words = captured_log();
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    return words;
}

static void use_the_library(void)
{
    new_worker(new_context(&tag_params), UCS_THREAD_MODE_SINGLE);
}

static void ask_for_backtraces(void)
{
    setenv("UCX_HANDLE_ERRORS", "bt", true);
    use_the_library();
}

static void load_the_signal_library(void)
{
    CHECK(dlopen("libucs_signal.so.0", RTLD_NOW));
}

static void load_it_and_refuse_backtraces(void)
{
    setenv("UCX_HANDLE_ERRORS", "none", true);
    load_the_signal_library();
}

static bool has_backtrace(const char *words)
{
    return strstr(words, "caught SIGSEGV") && strstr(words, "libc.so");
}

CASE(backtraces_are_printed_only_on_request, .bare = true)
{
    EQUAL(strlen(last_words(use_the_library)), 0);
    CHECK(has_backtrace(last_words(ask_for_backtraces)));
    CHECK(has_backtrace(last_words(load_the_signal_library)));
    EQUAL(strlen(last_words(load_it_and_refuse_backtraces)), 0);
}
