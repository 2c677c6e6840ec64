/** A structure like `ucs_config_names_array_t`, whose array of `type` is called `name`. */
#define UCS_CONFIG_ARRAY_FIELD(type, name) struct { type *name; unsigned count, truncated; }

/** The same for strings. */
#define UCS_CONFIG_STRING_ARRAY_FIELD(name) UCS_CONFIG_ARRAY_FIELD(char *, name)

/** Whether the user asked for the feature. */
static inline int ucs_ternary_auto_value_is_yes_or_try(ucs_ternary_auto_value_t choice)
{
    return UCS_YES <= choice && choice <= UCS_TRY;
}

/** Whether the user left the library no choice. */
static inline int ucs_ternary_auto_value_is_yes_or_no(ucs_ternary_auto_value_t choice)
{
    return choice < UCS_TRY;
}
