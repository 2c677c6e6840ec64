/** Whether a set has no strings. */
static inline int ucs_string_set_is_empty(const ucs_string_set_t *set)
{
    return !set->size;
}
