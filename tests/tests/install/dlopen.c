/*
 * Opens each library of the directory given, as a plug-in system would, and calls into it. For each
 * call it prints the file in which the function lives. All is done twice, to cover reopening.
 */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>

static void require(int condition, const char *complaint)
{
    if (!condition) {
        const char *cause = dlerror();
        fprintf(stderr, "%s: %s\n", complaint, cause != NULL ? cause : "wrong result");
        exit(1);
    }
}

static void *open_library(const char *directory, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    require(library != NULL, path);
    return library;
}

static void *find(void *library, const char *name)
{
    void *function = dlsym(library, name);
    Dl_info home;
    require(function != NULL && dladdr(function, &home), name);
    puts(home.dli_fname);
    return function;
}

#define FIND(library, function) ((__typeof__(&function))find(library, #function))

int main(int argc, char **argv)
{
    require(argc == 2, "usage: dlopen DIRECTORY");
    for (int round = 0; round < 2; round++) {
        void *ucp = open_library(argv[1], "libucp.so.0");
        unsigned major, minor, release;
        FIND(ucp, ucp_get_version)(&major, &minor, &release);
        require(major == UCP_API_MAJOR && minor == UCP_API_MINOR, "ucp_get_version");
        require(dlclose(ucp) == 0, "closing libucp");

        void *ucs = open_library(argv[1], "libucs.so.0");
        require(strcmp(FIND(ucs, ucs_status_string)(UCS_OK), "Success") == 0, "ucs_status_string");
        require(dlclose(ucs) == 0, "closing libucs");

        void *ucm = open_library(argv[1], "libucm.so.0");
        FIND(ucm, ucm_set_external_event)(UCM_EVENT_VM_UNMAPPED);
        require(dlclose(ucm) == 0, "closing libucm");

        require(dlclose(open_library(argv[1], "libuct.so.0")) == 0, "closing libuct");
    }
    return 0;
}
