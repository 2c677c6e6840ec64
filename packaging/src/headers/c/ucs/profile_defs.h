#define UCS_PROFILE_LOC_ID_UNKNOWN (-1)
#define UCS_PROFILE_LOC_ID_DISABLED 0

/** A scope that is being timed. Its two places are its beginning and its end. */
typedef struct {
    ucs_profile_context_t *profiler;
    const char *name, *file, *function;
    int line;
    ucs_profile_loc_id_t *places;
} ucxrs_profile_scope_t;

static inline void ucxrs_profile_mark(const ucxrs_profile_scope_t *at, ucs_profile_type_t type,
                                      uint32_t small, uint64_t large)
{
    ucs_profile_loc_id_t *place = at->places + (type == UCS_PROFILE_TYPE_SCOPE_END);
    const char *name = type == UCS_PROFILE_TYPE_SCOPE_BEGIN ? "" : at->name;
    if (*place != UCS_PROFILE_LOC_ID_DISABLED)
        ucs_profile_record(at->profiler, type, name, small, large, at->file, at->line, at->function,
                           place);
}

static inline void ucxrs_profile_leave(const ucxrs_profile_scope_t *scope)
{
    ucxrs_profile_mark(scope, UCS_PROFILE_TYPE_SCOPE_END, 0, 0);
}

#define UCXRS_PROFILE_HERE(attribute, profiler, name, type, small, large) \
    static ucs_profile_loc_id_t ucxrs_places[2] = {-1, -1}; \
    attribute ucxrs_profile_scope_t ucxrs_here = \
        {profiler, name, __FILE__, __func__, __LINE__, ucxrs_places}; \
    ucxrs_profile_mark(&ucxrs_here, type, small, large)

/** Times the rest of the block, however that is left. */
#define UCXRS_PROFILE_SCOPE(profiler, name) \
    UCXRS_PROFILE_HERE(__attribute__((cleanup(ucxrs_profile_leave))), profiler, name, \
                       UCS_PROFILE_TYPE_SCOPE_BEGIN, 0, 0)

/** One event, a piece of code, a call, and the start of the definition of a function. */
#define UCS_PROFILE_CTX_RECORD_ALWAYS(profiler, type, name, small, large) \
    { UCXRS_PROFILE_HERE(const, profiler, name, type, small, large); }
#define UCS_PROFILE_CTX_CODE_ALWAYS(profiler, name, code) \
    { UCXRS_PROFILE_SCOPE(profiler, name); { code; } }
#define UCS_PROFILE_CTX_NAMED_CALL_ALWAYS(profiler, name, function, ...) \
    __extension__({ UCXRS_PROFILE_SCOPE(profiler, name); function(__VA_ARGS__); })
#define UCXRS_PROFILE_DEFINE(profiler, result, prefix, function, names, ...) \
    static result function##_untimed(__VA_ARGS__); \
    result function(__VA_ARGS__) \
    { UCXRS_PROFILE_SCOPE(profiler, #function); prefix function##_untimed names; } \
    static result function##_untimed(__VA_ARGS__)
#define UCS_PROFILE_CTX_FUNC_ALWAYS(profiler, result, function, names, ...) \
    UCXRS_PROFILE_DEFINE(profiler, result, return, function, names, __VA_ARGS__)
#define UCS_PROFILE_CTX_FUNC_VOID_ALWAYS(profiler, function, names, ...) \
    UCXRS_PROFILE_DEFINE(profiler, void, (void), function, names, __VA_ARGS__)

/** The same, with the library's profiler. */
#define UCXRS_PROFILE_EVENT(type, name, small, request) \
    UCS_PROFILE_CTX_RECORD_ALWAYS(ucs_profile_default_ctx, UCS_PROFILE_TYPE_##type, name, small, \
                                  (uintptr_t)(request))
#define UCS_PROFILE_SAMPLE_ALWAYS(name) UCXRS_PROFILE_EVENT(SAMPLE, name, 0, 0)
#define UCS_PROFILE_REQUEST_EVENT_ALWAYS(request, name, small) \
    UCXRS_PROFILE_EVENT(REQUEST_EVENT, name, small, request)
#define UCS_PROFILE_CODE_ALWAYS(name, code) \
    UCS_PROFILE_CTX_CODE_ALWAYS(ucs_profile_default_ctx, name, code)
#define UCS_PROFILE_FUNC_ALWAYS(result, function, names, ...) \
    UCXRS_PROFILE_DEFINE(ucs_profile_default_ctx, result, return, function, names, __VA_ARGS__)
#define UCS_PROFILE_FUNC_VOID_ALWAYS(function, names, ...) \
    UCXRS_PROFILE_DEFINE(ucs_profile_default_ctx, void, (void), function, names, __VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL_ALWAYS(name, function, ...) \
    UCS_PROFILE_CTX_NAMED_CALL_ALWAYS(ucs_profile_default_ctx, name, function, __VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL_VOID_ALWAYS(name, function, ...) \
    UCS_PROFILE_NAMED_CALL_ALWAYS(name, function, __VA_ARGS__)
#define UCS_PROFILE_CALL_ALWAYS(function, ...) \
    UCS_PROFILE_NAMED_CALL_ALWAYS(#function, function, __VA_ARGS__)
#define UCS_PROFILE_CALL_VOID_ALWAYS(function, ...) UCS_PROFILE_CALL_ALWAYS(function, __VA_ARGS__)
