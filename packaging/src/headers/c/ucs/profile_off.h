/** These record nothing. They run the code, make the call or start the definition that they get. */
#define UCS_PROFILE_SAMPLE(name)
#define UCS_PROFILE_CODE(name, code) { code; }
#define UCS_PROFILE_FUNC(result, function, names, ...) result function(__VA_ARGS__)
#define UCS_PROFILE_FUNC_VOID(function, names, ...) void function(__VA_ARGS__)
#define UCS_PROFILE_CALL(function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_CALL_VOID(function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL(name, function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_NAMED_CALL_VOID(name, function, ...) function(__VA_ARGS__)
#define UCS_PROFILE_REQUEST_NEW(request, name, small)
#define UCS_PROFILE_REQUEST_EVENT(request, name, small)
#define UCS_PROFILE_REQUEST_EVENT_CHECK_STATUS(request, name, small, status)
#define UCS_PROFILE_REQUEST_FREE(request)
