/* A program that profiles itself, reports its memory and adds virtual files. It prints "ready", and
 * ends with its standard input. */
#include <assert.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/memtrack.h>
#include <ucs/profile/profile_on.h>
#include <ucs/vfs/base/vfs_cb.h>
#include <ucs/vfs/base/vfs_obj.h>
#include <unistd.h>

static int pool, disk, depth = 4;

UCS_PROFILE_FUNC(int, twice, (number), int number)
{
    UCS_PROFILE_SAMPLE("inside");
    return 2 * number;
}

static ucs_status_t set_depth(void *object, const char *text, size_t size, void *variable,
                              uint64_t type)
{
    (void)object, (void)size, (void)type;
    return atoi(text) > 0 ? (*(int *)variable = atoi(text), UCS_OK) : UCS_ERR_INVALID_PARAM;
}

int main(void)
{
    for (int i = 0; i < 7; i++)
        assert(UCS_PROFILE_CALL(twice, i) == 2 * i);
    ucs_memtrack_allocated(&pool, 3000, "buffers");
    ucs_memtrack_allocated(&disk, 500, "buffers");
    ucs_memtrack_releasing(&pool);

    assert(!ucs_vfs_obj_add_dir(NULL, &pool, "store/pool%d", 1));
    assert(!ucs_vfs_obj_add_dir(NULL, &disk, "store/disk"));
    assert(!ucs_vfs_obj_add_sym_link(&disk, &pool, "pool"));
    assert(!ucs_vfs_obj_add_rw_file(&pool, ucs_vfs_show_primitive, set_depth, &depth,
                                    UCS_VFS_TYPE_INT, "depth"));
    ucp_context_h context;
    ucp_worker_h worker;
    assert(!ucp_init(&(ucp_params_t){UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG}, NULL, &context));
    assert(!ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    dprintf(STDOUT_FILENO, "ready 0\n");
    return getchar() != EOF;
}
