/* Tables of a client's own settings, as UCC has them. */
#include "harness/capture.h"

#include <limits.h>
#include <ucs/config/parser.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/string.h>

typedef struct {
    char *label;
    unsigned depth;
} base_t;

typedef struct {
    base_t super;
    size_t size;
    unsigned long count;
    int is_on;
    ucs_ternary_auto_value_t choice;
    unsigned colour;
    uint64_t colours;
    UCS_CONFIG_ARRAY_FIELD(unsigned, values) numbers;
    ucs_config_allow_list_t devices;
    ucs_log_component_config_t log;
} settings_t;

static const char *colours[] = {"red", "green", "blue", NULL};
static UCS_CONFIG_DEFINE_ARRAY(number, sizeof(unsigned), UCS_CONFIG_TYPE_UINT)

static ucs_config_field_t base_table[] = {
    {"LABEL", "none", "A name.", offsetof(base_t, label), UCS_CONFIG_TYPE_STRING},
    {"DEPTH", "1", "How\ndeep.", offsetof(base_t, depth), UCS_CONFIG_TYPE_UINT},
    {NULL},
};

#define AT(field) offsetof(settings_t, field)
static ucs_config_field_t table[] = {
    {"BASE_", "DEPTH=2", NULL, AT(super), UCS_CONFIG_TYPE_TABLE(base_table)},
    {"SIZE", "4k", "", AT(size), UCS_CONFIG_TYPE_MEMUNITS},
    {"LENGTH", NULL, "", AT(size), UCS_CONFIG_TYPE_MEMUNITS},
    {"COUNT", "auto", "", AT(count), UCS_CONFIG_TYPE_ULUNITS},
    {"ON", "yes", "", AT(is_on), UCS_CONFIG_TYPE_BOOL},
    {"CHOICE", "try", "", AT(choice), UCS_CONFIG_TYPE_TERNARY},
    {"COLOUR", "BLUE", "", AT(colour), UCS_CONFIG_TYPE_ENUM(colours)},
    {"COLOURS", "blue,red", "", AT(colours), UCS_CONFIG_TYPE_BITMAP(colours)},
    {"NUMBERS", "3,inf", "", AT(numbers), UCS_CONFIG_TYPE_ARRAY(number)},
    {"DEVICES", "all", "", AT(devices), UCS_CONFIG_TYPE_ALLOW_LIST},
    {"LOG", "info", "", AT(log), UCS_CONFIG_TYPE_LOG_COMP},
    {NULL},
};

UCS_CONFIG_DECLARE_TABLE(table, "Own", "OWN_", settings_t)

static ucs_status_t read_settings(settings_t *settings, const char *prefix, int ignore_errors)
{
    return ucs_config_parser_fill_opts(settings, UCS_CONFIG_GET_TABLE(table), prefix, ignore_errors);
}

static const char *printed(const settings_t *settings, unsigned flags, const char *filter)
{
    static char text[4096];
    FILE *stream = fmemopen(memset(text, 0, sizeof text), sizeof text, "w");
    ucs_config_parser_print_opts(stream, "Title", settings, table, "OWN_", "APP_",
                                 UCS_CONFIG_PRINT_CONFIG | flags, filter);
    fclose(stream);
    return text;
}

CASE(defaults_are_parsed_and_printed, .bare = true)
{
    settings_t settings;
    OK(read_settings(&settings, "APP_", false));
    CHECK(settings.super.depth == 2 && settings.size == 4096 && settings.is_on == 1);
    CHECK(settings.count == UCS_ULUNITS_AUTO && settings.choice == UCS_TRY);
    CHECK(settings.colour == 2 && settings.colours == 5);
    CHECK(settings.numbers.count == 2 && settings.numbers.values[1] == UINT_MAX);
    EQUAL(settings.devices.mode, UCS_CONFIG_ALLOW_LIST_ALLOW_ALL);
    EQUAL(settings.log.log_level, UCS_LOG_LEVEL_INFO);
    SAME_TEXT(printed(&settings, 0, NULL),
              "APP_OWN_LABEL=none\nAPP_OWN_DEPTH=2\nAPP_OWN_SIZE=4K\nAPP_OWN_COUNT=auto\n"
              "APP_OWN_ON=y\nAPP_OWN_CHOICE=try\nAPP_OWN_COLOUR=blue\nAPP_OWN_COLOURS=red,blue\n"
              "APP_OWN_NUMBERS=3,inf\nAPP_OWN_DEVICES=all\nAPP_OWN_LOG=INFO\n");
    SAME_TEXT(printed(&settings, UCS_CONFIG_PRINT_HEADER | UCS_CONFIG_PRINT_DOC, "DEPTH"),
              "#\n# Title\n#\n\n#\n# How\n# deep.\n# \n#\n# syntax:    unsigned integer\n"
              "# inherits:  APP_BASE_DEPTH\n#\nAPP_OWN_DEPTH=2\n\n");
    CHECK(strstr(printed(&settings, UCS_CONFIG_PRINT_HIDDEN | UCS_CONFIG_PRINT_DOC, "LENGTH"),
                 "# alias of:  APP_OWN_SIZE\n#\nAPP_OWN_LENGTH=4K\n"));
    ucs_config_parser_release_opts(&settings, table);
}

CASE(the_most_specific_variable_wins, .bare = true)
{
    settings_t settings;
    setenv("APP_BASE_LABEL", "inherited", true);
    setenv("APP_BASE_DEPTH", "3", true);
    setenv("APP_OWN_DEPTH", "4", true);
    setenv("APP_OWN_LENGTH", "1m", true);
    setenv("APP_OWN_DEVICES", "c", true);
    setenv("MPI_APP_OWN_DEVICES", "^a,b", true);
    OK(read_settings(&settings, "MPI_APP_", false));
    SAME_TEXT(settings.super.label, "inherited");
    CHECK(settings.super.depth == 4 && settings.size == MIB);
    EQUAL(settings.devices.mode, UCS_CONFIG_ALLOW_LIST_NEGATE);
    SAME_TEXT(printed(&settings, UCS_CONFIG_PRINT_COMMENT_DEFAULT, "OWN_DEV"), "APP_OWN_DEVICES=^a,b\n");
    SAME_TEXT(printed(&settings, UCS_CONFIG_PRINT_COMMENT_DEFAULT, "_ON"), "# APP_OWN_ON=y\n");
    ucs_config_parser_release_opts(&settings, table);
}

CASE(a_bad_value_is_named_and_changes_nothing, .bare = true)
{
    settings_t settings;
    capture_t log;
    setenv("APP_OWN_COLOUR", "pink", true);
    start_capture(&log, log_descriptor());
    STATUS(read_settings(&settings, "APP_", false), UCS_ERR_INVALID_PARAM);
    OK(read_settings(&settings, "APP_", true));
    STATUS(ucs_config_parser_set_value(&settings, table, NULL, "NUMBERS", "1,x"),
           UCS_ERR_INVALID_PARAM);
    end_capture(&log);
    CHECK(strstr(log.text, "pink") && strstr(log.text, "[red|green|blue]"));
    CHECK(settings.colour == 2 && settings.numbers.count == 2 && settings.numbers.values[0] == 3);
    ucs_config_parser_release_opts(&settings, table);
}

CASE(a_copy_outlives_changes_to_its_original, .bare = true)
{
    settings_t original, copy = {0};
    OK(read_settings(&original, "APP_", false));
    OK(ucs_config_parser_set_value(&original, table, "OWN_", "OWN_DEVICES", "a,b"));
    char *before = strdup(printed(&original, 0, NULL));
    OK(ucs_config_clone_table(&original, &copy, table));
    OK(ucs_config_parser_set_value(&original, table, NULL, "BASE_LABEL", "other"));
    OK(ucs_config_parser_set_value(&original, table, NULL, "COLOUR*", "green"));
    STATUS(ucs_config_parser_set_value(&original, table, NULL, "ABSENT", "1"), UCS_ERR_NO_ELEM);
    CHECK(!strcmp(original.super.label, "other") && original.colour == 1 && original.colours == 2);
    ucs_config_parser_release_opts(&original, table);
    /* Upstream's type copies only the first half of a bitmap. */
    copy.colours |= options.upstream ? 5 : 0;
    SAME_TEXT(printed(&copy, 0, NULL), before);
    ucs_config_parser_release_opts(&copy, table);
    free(before);
}

CASE(the_global_list_shows_registered_tables_and_the_librarys_own, .bare = true)
{
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    UCS_CONFIG_ADD_TABLE(table, &ucs_config_global_list);
    setenv("UCX_OWN_LOG", "debug", true);
    ucs_config_parser_print_all_opts(stream, UCS_DEFAULT_ENV_PREFIX, UCS_CONFIG_PRINT_CONFIG,
                                     &ucs_config_global_list, "LOG");
    UCS_CONFIG_REMOVE_TABLE(table);
    fclose(stream);
    CHECK(strstr(text, "UCX_LOG_LEVEL=WARN\n") && strstr(text, "UCX_OWN_LOG=DEBUG\n"));
    free(text);
}

CASE(the_current_directory_names_no_path, .bare = true, .beyond_upstream = "takes it")
{
    static ucs_config_field_t paths[] = {
        {"PLUGIN_DIR", "none", "", offsetof(base_t, label), UCS_CONFIG_TYPE_STRING},
        {"DEPTH", "1", "", offsetof(base_t, depth), UCS_CONFIG_TYPE_UINT},
        {NULL},
    };
    ucs_config_global_list_entry_t entry = {.prefix = "", .table = paths, .size = sizeof(base_t)};
    char directory[] = "/tmp/ucx-settings-XXXXXX";
    CHECK(mkdtemp(directory) && !chdir(directory));
    FILE *file = fopen("ucx.conf", "w");
    fputs("APP_UCX_PLUGIN_DIR=.\nAPP_UCX_DEPTH=5\n", file);
    fclose(file);

    base_t settings;
    capture_t log;
    start_capture(&log, log_descriptor());
    ucs_status_t status = ucs_config_parser_fill_opts(&settings, &entry, "APP_UCX_", false);
    end_capture(&log);
    CHECK(!unlink("ucx.conf") && !rmdir(directory));
    OK(status);
    EQUAL(settings.depth, 5);
    SAME_TEXT(settings.label, "none");
    CHECK(strstr(log.text, "APP_UCX_PLUGIN_DIR is ignored"));
    ucs_config_parser_release_opts(&settings, paths);
}
