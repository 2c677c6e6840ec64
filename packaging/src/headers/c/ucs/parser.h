/** What the library's own variables start with. */
#define UCS_DEFAULT_ENV_PREFIX "UCX_"

/** The name of the files of settings. */
#define UCX_CONFIG_FILE_NAME "ucx.conf"

/** The allow list that allows everything. */
#define UCS_CONFIG_PARSER_ALL "all"

/** The value of `auto` as a `double`. */
#define UCS_CONFIG_DBL_AUTO (-2.0)
#define UCS_CONFIG_DBL_IS_AUTO(value) (UCS_CONFIG_DBL_AUTO == (value))

/** In `UCS_CONFIG_TYPE_UINT_ENUM`, the value of the name with an index, and the other way round. */
#define UCS_CONFIG_UINT_ENUM_INDEX(value) (~(unsigned)(value))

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

/** Keeps an entry in a list for as long as the program or library is loaded. */
#define UCS_CONFIG_REGISTER_TABLE_ENTRY(entry, tables) \
    UCS_STATIC_INIT { ucs_list_insert_before((tables), &(entry)->list); } \
    UCS_STATIC_CLEANUP { ucs_list_del(&(entry)->list); }

/** Defines the entry, and does that. */
#define UCS_CONFIG_REGISTER_TABLE(rows, title, prefix, type, tables) \
    UCS_CONFIG_DECLARE_TABLE(rows, title, prefix, type) \
    UCS_CONFIG_REGISTER_TABLE_ENTRY(UCS_CONFIG_GET_TABLE(rows), tables)

/** The entry of no table. */
#define UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY { "", "", NULL, 0, { NULL, NULL }, 0 }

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
#define UCS_CONFIG_TYPE_POS_DOUBLE UCXRS_CONFIG_PLAIN(pos_double, double, "a positive number or auto")
#define UCS_CONFIG_TYPE_HEX UCXRS_CONFIG_PLAIN(hex, uint, "a number after 0x, or auto")
#define UCS_CONFIG_TYPE_BITMASK UCXRS_CONFIG_PLAIN(bitmask, uint, "a number of bits")
#define UCS_CONFIG_TYPE_TIME UCXRS_CONFIG_PLAIN(time, double, "a time (500ms, 10s)")
#define UCS_CONFIG_TYPE_TIME_UNITS \
    UCXRS_CONFIG_PLAIN(time_units, ulong, "a time (500ms, 10s), inf or auto")
#define UCS_CONFIG_TYPE_BW UCXRS_CONFIG_PLAIN(bw, double, "a bandwidth (10MBps, 100Gb/s) or auto")
#define UCS_CONFIG_TYPE_SIGNO UCXRS_CONFIG_PLAIN(signo, int, "a signal (SIGHUP, 1)")
#define UCS_CONFIG_TYPE_RANGE_SPEC UCXRS_CONFIG_PLAIN(range_spec, range_spec, "FIRST-LAST, or a number")
#define UCS_CONFIG_TYPE_ON_OFF UCXRS_CONFIG_TYPE(on_off, on_off_auto, int, nop, generic, "<on|off>")
#define UCS_CONFIG_TYPE_TERNARY_AUTO UCXRS_CONFIG_PLAIN(ternary_auto, int, "<yes|no|try|auto>")
#define UCS_CONFIG_TYPE_ON_OFF_AUTO UCXRS_CONFIG_PLAIN(on_off_auto, int, "<on|off|auto>")
#define UCS_CONFIG_TYPE_TERNARY \
    UCXRS_CONFIG_TYPE(ternary, ternary_auto, int, nop, generic, "<yes|no|try>")
/* Without a second macro in between, which would expand the `bool` of stdbool.h. */
#define UCS_CONFIG_TYPE_BOOL UCXRS_CONFIG_TYPE(bool, bool, int, nop, generic, "<y|n>")

#define UCS_CONFIG_TYPE_ENUM(names) UCXRS_CONFIG_TYPE(enum, enum, uint, nop, enum, names)
#define UCS_CONFIG_TYPE_UINT_ENUM(names) \
    UCXRS_CONFIG_TYPE(uint_enum, uint_enum, uint, nop, uint_enum, names)
#define UCS_CONFIG_TYPE_BITMAP(names) UCXRS_CONFIG_TYPE(bitmap, bitmap, ulong, nop, bitmap, names)
#define UCS_CONFIG_TYPE_LOG_COMP UCXRS_CONFIG_TYPE(enum, enum, log_comp, nop, enum, ucs_log_level_names)

#define UCS_CONFIG_TYPE_STRING UCXRS_CONFIG_OWNER(string, generic, "string")
#define UCS_CONFIG_TYPE_ARRAY(name) UCXRS_CONFIG_OWNER(array, array, &ucs_config_array_##name)
#define UCS_CONFIG_TYPE_STRING_ARRAY UCXRS_CONFIG_OWNER(array, array, &ucs_config_array_string)
#define UCS_CONFIG_TYPE_ALLOW_LIST UCXRS_CONFIG_OWNER(allow_list, allow_list, &ucs_config_array_string)
#define UCS_CONFIG_TYPE_BW_SPEC UCXRS_CONFIG_OWNER(bw_spec, generic, "DEVICE:BANDWIDTH")
#define UCS_CONFIG_TYPE_PATH_ARRAY \
    UCXRS_CONFIG_TYPE(path_array, path_array, array, array, path_array, &ucs_config_array_string)
#define UCS_CONFIG_TYPE_ALLOW_LIST_WITH_RANGES \
    UCXRS_CONFIG_TYPE(allow_list_with_ranges, allow_list, allow_list, allow_list, \
                      allow_list_with_ranges, &ucs_config_array_string)

/** Values of one type for several `ucs_config_key_field_t`, of which the last has no name. */
#define UCS_CONFIG_TYPE_KEY_VALUE(type, ...) \
    { ucs_config_sscanf_key_value, ucs_config_sprintf_key_value, ucs_config_clone_key_value, \
      ucs_config_release_key_value, ucs_config_help_key_value, ucs_config_doc_key_value, \
      &(const ucs_config_key_value_param_t){ type, (const ucs_config_key_field_t[]){ __VA_ARGS__ } } }

#define UCS_CONFIG_TYPE_TABLE(rows) \
    { ucs_config_sscanf_table, NULL, ucs_config_clone_table, ucs_config_release_table, \
      ucs_config_help_table, ucs_config_doc_nop, (rows) }
#define UCS_CONFIG_TYPE_DEPRECATED { NULL, NULL, NULL, NULL, NULL, ucs_config_doc_nop, "" }
