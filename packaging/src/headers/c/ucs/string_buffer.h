/** An empty string that can grow. It needs `ucs_string_buffer_cleanup`. */
#define UCS_STRING_BUFFER_INITIALIZER { NULL, 0, 0, 0 }

/** Defines an empty string in `size` bytes of the caller's. */
#define UCS_STRING_BUFFER_FIXED(name, storage, size) \
    ucs_string_buffer_t name = { (storage), 0, (size), 1 }

/** The same in a whole array. */
#define UCS_STRING_BUFFER_STATIC(name, array) UCS_STRING_BUFFER_FIXED(name, array, sizeof(array))
