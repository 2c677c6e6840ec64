/** A loop that sets `type`, a variable, to each kind of memory in turn. */
#define ucs_memory_type_for_each(type) \
    for ((type) = (ucs_memory_type_t)0; (type) != UCS_MEMORY_TYPE_LAST; \
         (type) = (ucs_memory_type_t)((type) + 1))
