/* The files that a program adds to the virtual file system. */
#include "harness.h"

#include <sys/stat.h>
#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>

static int outer, inner, other;

static void check_text(ucs_status_t (*get)(const char *, ucs_string_buffer_t *), const char *path,
                       const char *expected)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    note("%s", path);
    OK(get(path, &text));
    note("%s has %s", path, ucs_string_buffer_cstr(&text));
    CHECK(!strcmp(ucs_string_buffer_cstr(&text), expected));
    ucs_string_buffer_cleanup(&text);
}

static void append_name(const char *name, void *names)
{
    strcat(strcat(names, name), " ");
}

CASE(values_are_shown_by_their_type, .bare = true)
{
    static short small = -3;
    static unsigned word = 0xbeef;
    static size_t size = 3 * MIB, endless = SIZE_MAX;
    OK(ucs_vfs_obj_add_dir(NULL, &outer, "values"));
    OK(ucs_vfs_obj_add_ro_file(&outer, ucs_vfs_show_primitive, &small, UCS_VFS_TYPE_I16, "a"));
    OK(ucs_vfs_obj_add_ro_file(&outer, ucs_vfs_show_primitive, &word, UCS_VFS_TYPE_U32_HEX, "b"));
    OK(ucs_vfs_obj_add_ro_file(&outer, ucs_vfs_show_primitive, "text", UCS_VFS_TYPE_STRING, "c"));
    OK(ucs_vfs_obj_add_ro_file(&outer, ucs_vfs_show_memunits, &size, 0, "d"));
    OK(ucs_vfs_obj_add_ro_file(&outer, ucs_vfs_show_ulunits, &endless, 0, "e"));
    const char *texts[] = {"-3\n", "beef\n", "text\n", "3M\n", "inf\n"};
    for (char i = 0, path[] = "/values/?"; (path[8] = 'a' + i) <= 'e'; i++)
        check_text(ucs_vfs_path_read_file, path, texts[(int)i]);
    STATUS(ucs_vfs_path_write_file("/values/a", "1", 1), UCS_ERR_NO_ELEM);
    ucs_vfs_obj_remove(&outer);
}

static void add_late_file(void *object)
{
    OK(ucs_vfs_obj_add_ro_file(object, ucs_vfs_show_memory_address, NULL, 0, "late"));
}

CASE(an_object_takes_its_files_and_links_with_it, .bare = true)
{
    ucs_vfs_path_info_t info;
    char names[64] = "";
    OK(ucs_vfs_obj_add_dir(NULL, &outer, "top/%s", "outer"));
    OK(ucs_vfs_obj_add_dir(&outer, &inner, "inner"));
    OK(ucs_vfs_obj_add_dir(NULL, &other, "other"));
    STATUS(ucs_vfs_obj_add_dir(NULL, names, "other"), UCS_ERR_ALREADY_EXISTS);
    STATUS(ucs_vfs_obj_add_dir(names, &info, "orphan"), UCS_ERR_INVALID_PARAM);
    OK(ucs_vfs_obj_add_sym_link(&other, &inner, "link"));
    check_text(ucs_vfs_path_get_link, "/other/link", "../top/outer/inner");

    ucs_vfs_obj_set_dirty(&outer, add_late_file);
    OK(ucs_vfs_path_list_dir("/top/outer", append_name, names));
    CHECK(!strcmp(names, "inner late "));
    OK(ucs_vfs_path_get_info("/top/outer", &info));
    CHECK(S_ISDIR(info.mode) && info.size == 2);

    ucs_vfs_obj_remove(&outer);
    STATUS(ucs_vfs_path_get_info("/top", &info), UCS_ERR_NO_ELEM);
    STATUS(ucs_vfs_path_get_info("/other/link", &info), UCS_ERR_NO_ELEM);
    ucs_vfs_obj_remove(&other);
}
