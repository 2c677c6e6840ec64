/** Messages of a more detailed level than this are not compiled. */
#ifndef UCS_MAX_LOG_LEVEL
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_LAST
#endif

/** Whether a component, or the library itself, logs at a level. */
#define ucs_log_component_is_enabled(level, component) \
    (UCS_MAX_LOG_LEVEL >= (level) && \
     ((const ucs_log_component_config_t *)(component))->log_level >= (level))
#define ucs_log_is_enabled(level) ucs_log_component_is_enabled(level, &ucs_global_opts.log_component)

#define UCXRS_LOG_IF(condition, level, component, ...) \
    (ucs_unlikely(condition) ? ucs_log_dispatch(__FILE__, __LINE__, __func__, \
                                                (ucs_log_level_t)(level), (component), __VA_ARGS__) \
                             : (void)0)

/** Log a message, with the arguments of `printf`, for a component or as the library. */
#define ucs_log_component(level, component, ...) \
    UCXRS_LOG_IF(ucs_log_component_is_enabled(level, component), level, component, __VA_ARGS__)
#define ucs_log(level, ...) ucs_log_component(level, &ucs_global_opts.log_component, __VA_ARGS__)

#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
#define ucs_diag(...) ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...) ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...) ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
#define ucs_trace_req(...) ucs_log(UCS_LOG_LEVEL_TRACE_REQ, __VA_ARGS__)
#define ucs_trace_data(...) ucs_log(UCS_LOG_LEVEL_TRACE_DATA, __VA_ARGS__)
#define ucs_trace_async(...) ucs_log(UCS_LOG_LEVEL_TRACE_ASYNC, __VA_ARGS__)
#define ucs_trace_func(format, ...) \
    ucs_log(UCS_LOG_LEVEL_TRACE_FUNC, "%s(" format ")", __func__, ##__VA_ARGS__)
#define ucs_trace_poll(...) ucs_log(UCS_LOG_LEVEL_TRACE_POLL, __VA_ARGS__)

/** Logs whatever the level, once the program has set `ucs_global_opts.log_print_enable`. */
#define ucs_print(...) \
    UCXRS_LOG_IF(ucs_global_opts.log_print_enable != 0, UCS_LOG_LEVEL_PRINT, \
                 &ucs_global_opts.log_component, __VA_ARGS__)

/** Calls `ucs_log_indent` if the library logs at a level. */
#define ucs_log_indent_level(level, steps) ucs_log_indent(ucs_log_is_enabled(level) ? (steps) : 0)
