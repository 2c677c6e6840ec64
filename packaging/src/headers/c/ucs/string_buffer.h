/** An empty string that can grow. It needs `ucs_string_buffer_cleanup`. */
#define UCS_STRING_BUFFER_INITIALIZER { NULL, 0, 0, 0 }

/** Defines an empty string in `size` bytes of the caller's. */
#define UCS_STRING_BUFFER_FIXED(name, storage, size) \
    ucs_string_buffer_t name = { (storage), 0, (size), 1 }

/** The same in a whole array. */
#define UCS_STRING_BUFFER_STATIC(name, array) UCS_STRING_BUFFER_FIXED(name, array, sizeof(array))

/** The same in `size` bytes of the stack. */
#define UCS_STRING_BUFFER_ONSTACK(name, size) \
    UCS_ARRAY_DEFINE_ONSTACK(ucs_string_buffer_t, name, size)

/** A loop that points `token` at each result of `ucs_string_buffer_next_token`. */
#define ucs_string_buffer_for_each_token(token, strb, delimiters) \
    for ((token) = NULL; ((token) = ucs_string_buffer_next_token(strb, token, delimiters));)

/** Adds `count` elements of an array, each by `format`, with `separator` between them. */
#define ucs_string_buffer_append_array(strb, separator, format, array, count) \
    for (size_t ucxrs_index = 0; ucxrs_index < (size_t)(count); ucxrs_index++) { \
        ucs_string_buffer_appendf(strb, "%s", ucxrs_index ? (separator) : ""); \
        ucs_string_buffer_appendf(strb, format, (array)[ucxrs_index]); \
    }
