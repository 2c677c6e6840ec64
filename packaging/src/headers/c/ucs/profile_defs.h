/** The kinds of event. */
typedef enum {
    UCS_PROFILE_TYPE_SAMPLE,
    UCS_PROFILE_TYPE_SCOPE_BEGIN,
    UCS_PROFILE_TYPE_SCOPE_END,
    UCS_PROFILE_TYPE_REQUEST_NEW,
    UCS_PROFILE_TYPE_REQUEST_EVENT,
    UCS_PROFILE_TYPE_REQUEST_FREE,
    UCS_PROFILE_TYPE_LAST
} ucs_profile_type_t;

/** The number of a place in the code. Every place here has the second of these. */
typedef short ucs_profile_loc_id_t;
#define UCS_PROFILE_LOC_ID_UNKNOWN (-1)
#define UCS_PROFILE_LOC_ID_DISABLED 0

/*
 * Every profiler is switched off, so these record nothing. They run the code, make the call or
 * start the definition of the function that they are given.
 */

#define UCS_PROFILE_CTX_RECORD_ALWAYS(profiler, type, name, small, large) { (void)sizeof(large); }
#define UCS_PROFILE_CTX_CODE_ALWAYS(profiler, name, code) { code; }
#define UCS_PROFILE_CTX_FUNC_ALWAYS(profiler, result, function, names, ...) \
    result function(__VA_ARGS__)
#define UCS_PROFILE_CTX_FUNC_VOID_ALWAYS(profiler, function, names, ...) void function(__VA_ARGS__)
#define UCS_PROFILE_CTX_NAMED_CALL_ALWAYS(profiler, name, function, ...) function(__VA_ARGS__)

#define UCS_PROFILE_SAMPLE_ALWAYS(name) {}
#define UCS_PROFILE_REQUEST_EVENT_ALWAYS(request, name, small) { (void)sizeof(request); }
#define UCS_PROFILE_CODE_ALWAYS(name, code) { code; }
#define UCS_PROFILE_FUNC_ALWAYS(result, function, names, ...) result function(__VA_ARGS__)
#define UCS_PROFILE_FUNC_VOID_ALWAYS(function, names, ...) void function(__VA_ARGS__)
#define UCS_PROFILE_CALL_ALWAYS(function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_CALL_VOID_ALWAYS(function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL_ALWAYS(name, function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL_VOID_ALWAYS(name, function, ...) function(__VA_ARGS__)
