/* These macros need GNU C. They take a pointer to an array, and may evaluate it several times. */

/** An array of `value_type`, whose length is of the unsigned `index_type`; and a name for one. */
#define ucs_array_s(index_type, value_type) \
    struct { \
        value_type *buffer; \
        index_type length; \
        __extension__ index_type capacity : 8 * sizeof(index_type) - 1, is_fixed : 1; \
    }
#define UCS_ARRAY_DECLARE_TYPE(name, index_type, value_type) \
    typedef ucs_array_s(index_type, value_type) name

/** An empty array that can grow, and one in storage of the caller's. */
#define UCS_ARRAY_DYNAMIC_INITIALIZER { NULL, 0, 0, 0 }
#define UCS_ARRAY_FIXED_INITIALIZER(storage, count) { (storage), 0, (count), 1 }

/** Room on the stack for `count` elements of an array type, and a variable that uses such room. */
#define UCS_ARRAY_ALLOC_ONSTACK(type, count) \
    ((ucs_field_type(type, buffer))__builtin_alloca((count) * sizeof(*((type *)NULL)->buffer)))
#define UCS_ARRAY_DEFINE_ONSTACK(type, name, count) \
    type name = UCS_ARRAY_FIXED_INITIALIZER(UCS_ARRAY_ALLOC_ONSTACK(type, count), count)

/** Make those two kinds when the program runs. */
#define ucs_array_init_dynamic(array) { memset((array), 0, sizeof(*(array))); }
#define ucs_array_init_fixed(array, storage, count) \
    { \
        ucs_array_init_dynamic(array) \
        (array)->is_fixed = 1, (array)->buffer = (storage), (array)->capacity = (count); \
    }

/** Frees the memory of an array that can grow. */
#define ucs_array_cleanup_dynamic(array) { ucs_array_buffer_free((array)->buffer); }

/** Gives that memory, for `ucs_array_buffer_free`, and leaves the array empty. */
#define ucs_array_extract_buffer(array) \
    __extension__({ \
        __typeof__((array)->buffer) ucxrs_taken = (array)->buffer; \
        ucs_array_init_dynamic(array) \
        ucxrs_taken; \
    })

/** Facts about an array. */
#define ucs_array_length(array) ((array)->length)
#define ucs_array_capacity(array) ((size_t)(array)->capacity)
#define ucs_array_max_capacity(array) UCS_MASK(8 * sizeof((array)->length) - 1)
#define ucs_array_available_length(array) (ucs_array_capacity(array) - (array)->length)
#define ucs_array_is_fixed(array) ((array)->is_fixed)
#define ucs_array_is_empty(array) (!(array)->length)

/** An element; and pointers to the first, to the last, and past that. */
#define ucs_array_elem(array, index) ((array)->buffer[index])
#define ucs_array_begin(array) ((array)->buffer)
#define ucs_array_last(array) (&(array)->buffer[(array)->length - 1])
#define ucs_array_end(array) (&(array)->buffer[(array)->length])

/** A loop that points `element` at each element. */
#define ucs_array_for_each(element, array) \
    ucs_carray_for_each(element, (array)->buffer, (array)->length)

/** Change the length, within the capacity. */
#define ucs_array_set_length(array, count) { (array)->length = (count); }
#define ucs_array_clear(array) ucs_array_set_length(array, 0)
#define ucs_array_pop_back(array) ((void)(array)->length--)

/**
 * Make room for `count` elements, and give a status. Unless `old` is null, a buffer that is
 * replaced is not freed but stored there, and null is stored if none is.
 */
#define ucs_array_reserve(array, count) ucs_array_reserve_safe(array, count, NULL)
#define ucs_array_reserve_safe(array, count, old) \
    __extension__({ \
        void *ucxrs_buffer = (array)->buffer; \
        size_t ucxrs_room = (array)->capacity; \
        size_t ucxrs_most = (array)->is_fixed ? ucxrs_room : (size_t)ucs_array_max_capacity(array); \
        ucs_status_t ucxrs_grown = ucs_array_grow(&ucxrs_buffer, &ucxrs_room, (count), ucxrs_most, \
                                                  sizeof(*(array)->buffer), (old), #array); \
        (array)->buffer = (__typeof__((array)->buffer))ucxrs_buffer; \
        (array)->capacity = ucxrs_room; \
        ucxrs_grown; \
    })

/** Add an element, and give a pointer to it. Without room, `on_failure` runs and that is null. */
#define ucs_array_append(array, on_failure) ucs_array_append_safe(array, NULL, on_failure)
#define ucs_array_append_safe(array, old, on_failure) \
    __extension__({ \
        __typeof__((array)->buffer) ucxrs_added = NULL; \
        if (ucs_array_reserve_safe(array, (size_t)(array)->length + 1, old) == UCS_OK) { \
            ucxrs_added = ucs_array_append_fixed(array); \
        } else { \
            on_failure; \
        } \
        ucxrs_added; \
    })

/** The same where there is known to be room. */
#define ucs_array_append_fixed(array) (&(array)->buffer[(array)->length++])

/** Sets the length, with `value` in each new element. Without room, `on_failure` runs instead. */
#define ucs_array_resize(array, count, value, on_failure) \
    { \
        size_t ucxrs_wanted = (count); \
        if (ucs_array_reserve(array, ucxrs_wanted) == UCS_OK) { \
            while ((array)->length < ucxrs_wanted) \
                *ucs_array_append_fixed(array) = (value); \
            (array)->length = ucxrs_wanted; \
        } else { \
            on_failure; \
        } \
    }
