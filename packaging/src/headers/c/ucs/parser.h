/** What the library's own variables start with. */
#define UCS_DEFAULT_ENV_PREFIX "UCX_"

/** The offset of a row whose name has no effect any more. */
#define UCS_CONFIG_DEPRECATED_FIELD_OFFSET SIZE_MAX

/** Defines the entry for an array of rows, whose values are in a `type`. */
#define UCS_CONFIG_DECLARE_TABLE(rows, title, prefix, type) \
    static ucs_config_global_list_entry_t rows##_config_entry = { \
        title, prefix, rows, sizeof(type), { NULL, NULL }, 0 \
    };

/** The address of that entry. */
#define UCS_CONFIG_GET_TABLE(rows) (&rows##_config_entry)

/** Put the entry into a list of tables, and take it out. */
#define UCS_CONFIG_ADD_TABLE(rows, tables) \
    ucs_list_insert_before((tables), &rows##_config_entry.list)
#define UCS_CONFIG_REMOVE_TABLE(rows) ucs_list_del(&rows##_config_entry.list)

/** Defines the entry, and keeps it in a list for as long as the program or library is loaded. */
#define UCS_CONFIG_REGISTER_TABLE(rows, title, prefix, type, tables) \
    UCS_CONFIG_DECLARE_TABLE(rows, title, prefix, type) \
    UCS_F_CTOR static void ucxrs_add_##rows(void) { UCS_CONFIG_ADD_TABLE(rows, tables); } \
    UCS_F_DTOR static void ucxrs_remove_##rows(void) { UCS_CONFIG_REMOVE_TABLE(rows); }

/** Declare and define the elements of a list: their size, and one of the types below. */
#define UCS_CONFIG_DECLARE_ARRAY(name) extern ucs_config_array_t ucs_config_array_##name;
#define UCS_CONFIG_DEFINE_ARRAY(name, size, ...) \
    ucs_config_array_t ucs_config_array_##name = { (size), __VA_ARGS__ };

/*
 * The types of rows.
 */

#define UCXRS_CONFIG_TYPE(read, write, clone, release, help, arg) \
    { ucs_config_sscanf_##read, ucs_config_sprintf_##write, ucs_config_clone_##clone, \
      ucs_config_release_##release, ucs_config_help_##help, ucs_config_doc_nop, (arg) }
#define UCXRS_CONFIG_OWNER(kind, help, arg) UCXRS_CONFIG_TYPE(kind, kind, kind, kind, help, arg)
#define UCXRS_CONFIG_PLAIN(kind, clone, syntax) \
    UCXRS_CONFIG_TYPE(kind, kind, clone, nop, generic, syntax)

#define UCS_CONFIG_TYPE_INT UCXRS_CONFIG_PLAIN(int, int, "integer")
#define UCS_CONFIG_TYPE_UINT UCXRS_CONFIG_PLAIN(uint, uint, "unsigned integer")
#define UCS_CONFIG_TYPE_ULONG UCXRS_CONFIG_PLAIN(ulong, ulong, "unsigned long")
#define UCS_CONFIG_TYPE_ULUNITS UCXRS_CONFIG_PLAIN(ulunits, ulong, "a whole number, inf or auto")
#define UCS_CONFIG_TYPE_MEMUNITS UCXRS_CONFIG_PLAIN(memunits, ulong, "a size (512, 8K), inf or auto")
#define UCS_CONFIG_TYPE_DOUBLE UCXRS_CONFIG_PLAIN(double, double, "a number")
#define UCS_CONFIG_TYPE_TERNARY_AUTO UCXRS_CONFIG_PLAIN(ternary_auto, int, "<yes|no|try|auto>")
#define UCS_CONFIG_TYPE_ON_OFF_AUTO UCXRS_CONFIG_PLAIN(on_off_auto, int, "<on|off|auto>")
#define UCS_CONFIG_TYPE_TERNARY \
    UCXRS_CONFIG_TYPE(ternary, ternary_auto, int, nop, generic, "<yes|no|try>")
/* Without a second macro in between, which would expand the `bool` of stdbool.h. */
#define UCS_CONFIG_TYPE_BOOL UCXRS_CONFIG_TYPE(bool, bool, int, nop, generic, "<y|n>")

#define UCS_CONFIG_TYPE_ENUM(names) UCXRS_CONFIG_TYPE(enum, enum, uint, nop, enum, names)
#define UCS_CONFIG_TYPE_BITMAP(names) UCXRS_CONFIG_TYPE(bitmap, bitmap, ulong, nop, bitmap, names)
#define UCS_CONFIG_TYPE_LOG_COMP UCXRS_CONFIG_TYPE(enum, enum, log_comp, nop, enum, ucs_log_level_names)

#define UCS_CONFIG_TYPE_STRING UCXRS_CONFIG_OWNER(string, generic, "string")
#define UCS_CONFIG_TYPE_ARRAY(name) UCXRS_CONFIG_OWNER(array, array, &ucs_config_array_##name)
#define UCS_CONFIG_TYPE_STRING_ARRAY UCXRS_CONFIG_OWNER(array, array, &ucs_config_array_string)
#define UCS_CONFIG_TYPE_ALLOW_LIST UCXRS_CONFIG_OWNER(allow_list, allow_list, &ucs_config_array_string)

#define UCS_CONFIG_TYPE_TABLE(rows) \
    { ucs_config_sscanf_table, NULL, ucs_config_clone_table, ucs_config_release_table, \
      ucs_config_help_table, ucs_config_doc_nop, (rows) }
#define UCS_CONFIG_TYPE_DEPRECATED { NULL, NULL, NULL, NULL, NULL, ucs_config_doc_nop, "" }
