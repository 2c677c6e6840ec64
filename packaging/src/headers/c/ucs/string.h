/** The values of `inf` and `auto`, as a size and as a count. */
#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)
#define UCS_ULUNITS_INF (~0UL)
#define UCS_ULUNITS_AUTO (~1UL)

/** The value of `auto` as a hexadecimal number. */
#define UCS_HEXUNITS_AUTO ((uint16_t)0xfffe)

/** The words for such values. */
#define UCS_NUMERIC_INF_STR "inf"
#define UCS_VALUE_AUTO_STR "auto"
#define UCS_VALUE_UNKNOWN_STR "unknown"

/** Whether a string has no characters. */
static inline int ucs_string_is_empty(const char *text)
{
    return !text[0];
}

/** What follows the last slash of a path, or all of it. */
static inline const char *ucs_basename(const char *path)
{
    const char *name = path + strlen(path);
    while (name > path && name[-1] != '/') {
        name--;
    }
    return name;
}
