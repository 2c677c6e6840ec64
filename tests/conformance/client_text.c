/* Paths, formatted strings, and the rarer types of a client's settings. */
#include "harness/capture.h"
#include "harness/private_macros.h"

#include <limits.h>
#include <ucs/config/parser.h>
#include <ucs/datastruct/string_set.h>
#include <ucs/sys/string.h>

CASE(strings_are_split_trimmed_and_searched, .bare = true)
{
    const char *list[] = {"host", "cuda", NULL};
    char text[64] = "a,,b;c,d", *first, *second, *third;
    SAME_TEXT(ucs_string_split(text, ",;", 3, &first, &second, &third), "c,d");
    CHECK(!strcmp(first, "a") && ucs_string_is_empty(second) && !strcmp(third, "b"));
    CHECK(!ucs_string_split(strcpy(text, "x"), ",", 2, &first, &second) && !second);
    SAME_TEXT(ucs_strtrim(strcpy(text, " \ta b \n")), "a b");
    CHECK(ucs_string_find_in_list("CUDA", list, 0) == 1 && ucs_string_find_in_list("CUDA", list, 1) == -1);
    CHECK(ucs_string_count_char("banana", 'a') == 3 && ucs_string_common_prefix_len("abc", "abd") == 2);
    CHECK(ucs_string_to_id("abcdefgh") == ucs_string_to_id("abcdefg") && ucs_string_to_id("a"));
    CHECK(ucs_string_quantity_prefix_value('M') == MIB && !strcmp(ucs_memunits_suffixes[2], "M"));
    SAME_TEXT(ucs_str_dump_hex("0123456789", 10, text, sizeof text, 8), "30313233:34353637\n3839");
    SAME_TEXT(ucs_str_dump_hex("0123456789", 10, text, 6, SIZE_MAX), "3031");
}

CASE(paths_are_compared_by_whole_components, .bare = true)
{
    char text[PATH_MAX], *made;
    const char *directory;
    ucs_path_get_common_parent("/sys/ab12", "/sys/ab23", text);
    SAME_TEXT(text, "/sys");
    EQUAL(ucs_path_calc_distance("/a/b/c/d", "/a/x/y"), 5);
    CHECK(ucs_path_calc_distance("/a/b/c", "/a/b/c/d") == 1 && !ucs_path_calc_distance("/a", "/a"));
    SAME_TEXT(ucs_dirname(strcpy(text, "/a/b/c/"), 2), "/a");
    SAME_TEXT(ucs_dirname(strcpy(text, "name"), 1), ".");
    SAME_TEXT(ucs_basename("/a/b"), "b");
    CHECK(!chdir("/dev"));
    ucs_expand_path("null", text, sizeof text);
    SAME_TEXT(text, "/dev/null");
    ucs_fill_filename_template("%p.log", text, sizeof text);
    EQUAL(atoi(text), getpid());
    OK(ucs_string_alloc_formatted_path(&made, "path", "/%s/%d", "a", 1));
    SAME_TEXT(made, "/a/1");
    free(made);
    OK(ucs_string_alloc_path_buffer_and_get_dirname(&made, "path", "/a/b", &directory));
    SAME_TEXT(directory, "/a");
    free(made);
}

static char without_commas(char character) { return character == ',' ? 0 : character; }

CASE(a_string_buffer_formats_and_is_cut_into_tokens, .bare = true)
{
    UCS_STRING_BUFFER_ONSTACK(text, 64);
    const char *names[] = {"a", "b", "c"};
    ucs_string_set_t set;
    char *token, *taken;
    ucs_string_buffer_append_flags(&text, 5, names);
    ucs_string_buffer_appendc(&text, ' ', 2);
    SAME_TEXT(ucs_mask_str(6, &text), "a|c  1, 2");
    ucs_string_buffer_rbrk(&text, NULL);
    ucs_string_buffer_translate(&text, without_commas);
    ucs_string_buffer_append_hex(&text, "\xff", 1, 8);
    SAME_TEXT(ucs_string_buffer_cstr(&text), "a|c  1ff");
    ucs_string_buffer_reset(&text);
    ucs_string_buffer_append_array(&text, ";", "%s", names, 3);
    EQUAL(ucs_string_buffer_length(&text), 5);
    ucs_string_set_init(&set);
    ucs_string_buffer_for_each_token(token, &text, ";")
        OK(ucs_string_set_addf(&set, "<%s>", token));
    CHECK(ucs_string_set_contains(&set, "<c>") && !ucs_string_set_contains(&set, "<>"));
    ucs_string_buffer_init(&text);
    OK(ucs_string_set_print_sorted(&set, &text, ""));
    SAME_TEXT(taken = ucs_string_buffer_extract_mem(&text), "<a><b><c>");
    free(taken);
    ucs_string_set_cleanup(&set);
}

typedef struct {
    double time, bandwidth, ratio;
    unsigned long ticks;
    unsigned hex, mask, signal, choice;
    ucs_range_spec_t range;
    ucs_config_bw_spec_t link;
    ucs_config_names_array_t paths;
    ucs_config_allow_list_t devices;
    char *by_kind[2];
} settings_t;

static const char *choices[] = {"none", "all", NULL};

#define ROW(name, text, member, ...) {name, text, "", offsetof(settings_t, member), __VA_ARGS__}
static ucs_config_field_t rows[] = {
    ROW("TIME", "2ms", time, UCS_CONFIG_TYPE_TIME),
    ROW("BW", "20Gb/s", bandwidth, UCS_CONFIG_TYPE_BW),
    ROW("RATIO", "auto", ratio, UCS_CONFIG_TYPE_POS_DOUBLE),
    ROW("TICKS", "inf", ticks, UCS_CONFIG_TYPE_TIME_UNITS),
    ROW("HEX", "0x1F", hex, UCS_CONFIG_TYPE_HEX),
    ROW("MASK", "3", mask, UCS_CONFIG_TYPE_BITMASK),
    ROW("SIGNAL", "SIGUSR1", signal, UCS_CONFIG_TYPE_SIGNO),
    ROW("CHOICE", "all", choice, UCS_CONFIG_TYPE_UINT_ENUM(choices)),
    ROW("RANGE", "3-9", range, UCS_CONFIG_TYPE_RANGE_SPEC),
    ROW("LINK", "mlx:1KBps", link, UCS_CONFIG_TYPE_BW_SPEC),
    ROW("PATHS", "/a:/b*", paths, UCS_CONFIG_TYPE_PATH_ARRAY),
    ROW("DEVICES", "^m[0-2]x,e", devices, UCS_CONFIG_TYPE_ALLOW_LIST_WITH_RANGES),
    ROW("KINDS", "gpu:fast,slow", by_kind,
        UCS_CONFIG_TYPE_KEY_VALUE(UCS_CONFIG_TYPE_STRING, {"cpu", "", 0}, {"gpu", "", sizeof(char *)}, {NULL, NULL, 0})),
    {0},
};
UCS_CONFIG_DECLARE_TABLE(rows, "Mine", "MY_", settings_t)

CASE(each_type_is_read_copied_and_written, .bare = true)
{
    const char *expected[] = {"2000.00us", "2560.00MBps", "auto", "inf", "0x1f", "3", "USR1", "all",
                              "3-9", "mlx:1024.00Bps", "/a:/b*", "^m0x,m1x,m2x,e", "cpu:slow,gpu:fast"};
    settings_t original, copy;
    char text[64];
    OK(ucs_config_parser_fill_opts(&original, UCS_CONFIG_GET_TABLE(rows), "UCX_", 0));
    OK(ucs_config_parser_clone_opts(&original, &copy, rows));
    ucs_config_parser_release_opts(&original, rows);
    for (size_t i = 0; i < LENGTH(expected); i++) {
        OK(ucs_config_parser_get_value(&copy, rows, rows[i].name, text, sizeof text));
        SAME_TEXT(text, expected[i]);
    }
    STATUS(ucs_config_parser_get_value(&copy, rows, "NO_SUCH", text, sizeof text), UCS_ERR_NO_ELEM);
    CHECK(copy.time == 0.002 && copy.bandwidth == 2560 * MIB && UCS_CONFIG_DBL_IS_AUTO(copy.ratio));
    CHECK(copy.mask == 7 && copy.choice == UCS_CONFIG_UINT_ENUM_INDEX(1) && copy.range.last == 9);
    CHECK(ucs_config_names_search(&copy.paths, "/bc") == 1 && ucs_config_names_search(&copy.paths, "/c") < 0);
    CHECK(!ucs_config_is_allow_list_empty(&copy.devices) && ucs_config_parser_has_field(rows, "MY_", "MY_HEX"));
    CHECK(ucs_config_global_list_has_field("LOG_LEVEL") && !ucs_config_global_list_has_field("MY_HEX"));
    ucs_config_parser_release_opts(&copy, rows);
}

CASE(a_bad_value_of_each_type_is_refused, .bare = true)
{
    const char *bad[][2] = {{"TIME", "soon"}, {"BW", "10"}, {"RATIO", "0"}, {"HEX", "10"}, {"SIGNAL", "SIGNO"},
                            {"RANGE", "a-b"}, {"LINK", "mlx"}, {"KINDS", "tpu:x,y"}, {"KINDS", "cpu:x"}};
    settings_t settings;
    capture_t log;
    OK(ucs_config_parser_set_default_values(&settings, rows));
    for (size_t i = 0; i < LENGTH(bad); i++) {
        note("%s=%s", bad[i][0], bad[i][1]);
        start_capture(&log, log_descriptor());
        ucs_status_t status = ucs_config_parser_set_value(&settings, rows, NULL, bad[i][0], bad[i][1]);
        end_capture(&log);
        STATUS(status, UCS_ERR_INVALID_PARAM);
    }
    CHECK(settings.time == 0.002 && !strcmp(settings.by_kind[1], "fast"));
    ucs_config_parser_release_opts(&settings, rows);
}

/* UCC's reader of files leaves these in the values. */
CASE(a_comment_may_follow_a_number, .bare = true)
{
    int number;
    double real;
    CHECK(ucs_config_sscanf_int("10 ## why", &number, NULL) && number == 10);
    CHECK(ucs_config_sscanf_double("0.5\t# why", &real, NULL) && real == 0.5);
    CHECK(ucs_config_sscanf_bw("2KBps # why", &real, NULL) && real == 2048);
}

CASE(a_program_adds_a_file_of_settings, .bare = true)
{
    char path[] = "/tmp/ucx-settings-XXXXXX";
    const char lines[] = "UCX_MY_MASK=1\nUCX_MY_HEX=0x2\n";
    int fd = mkstemp(path);
    settings_t settings;
    CHECK(write(fd, lines, strlen(lines)) > 0);
    ucs_config_parse_config_file("/tmp", ucs_basename(path), 1);
    unlink(path);
    setenv("UCX_MY_HEX", "0x3", 1);
    OK(ucs_config_parser_fill_opts(&settings, UCS_CONFIG_GET_TABLE(rows), "UCX_", 0));
    CHECK(settings.mask == 1 && settings.hex == 3);
    ucs_config_parser_release_opts(&settings, rows);
}
