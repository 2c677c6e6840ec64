/* A kernel runs on the CPU, one thread after another. */
#include "kernels.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdlib.h>
#include <string.h>

#include "../rtc/threads.h"

#define NOT_FOUND 500
#define PEER_ACCESS_ALREADY_ENABLED 704

typedef struct {
    void (*function)(argument_t);
    argument_t argument;
    unsigned blocks, threads;
    int device;
} launch_t;

static bool has_access[MOST_DEVICES][MOST_DEVICES];
/* Streams do their work under the driver's lock. */
static int running_device;

int fake_enable_peer(int peer)
{
    LOCKED;
    bool *has = &has_access[fake_current_device()][peer];
    return *has ? PEER_ACCESS_ALREADY_ENABLED : STORE(has, true);
}

static void *reach(uintptr_t address)
{
    allocation_t found = fake_find(address);
    if (found.kind == UNKNOWN)
        fake_misuse("a kernel used host memory that is not pinned");
    if (found.kind == DEVICE && found.device != running_device &&
        !has_access[running_device][found.device])
        fake_misuse("a kernel used another device's memory without access to it");
    return fake_reach(address, 0);
}

static thread_t thread = {.reach = reach};

/* It has one of the two. */
typedef struct {
    void *library;
    const Elf64_Ehdr *code;
} module_t;

int fake_load(void **loaded, const char *image)
{
    module_t *module = *loaded = calloc(1, sizeof *module);
    if (!strncmp(image, ELFMAG, SELFMAG)) {
        module->code = (const Elf64_Ehdr *)image;
        int machine = module->code->e_machine;
        return machine == EM_CUDA || machine == EM_AMDGPU ? 0 : INVALID_VALUE;
    }
    module->library = dlopen(image, RTLD_NOW);
    return module->library ? STORE((thread_t **)dlsym(module->library, "running"), &thread)
                           : INVALID_VALUE;
}

static bool has_kernel(const Elf64_Ehdr *code, const char *name)
{
    const char *file = (const char *)code;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + code->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + code->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB)
            continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(file + table->sh_offset);
        const char *names = file + sections[table->sh_link].sh_offset;
        for (size_t nth = 0; nth < table->sh_size / sizeof *symbols; nth++)
            if (symbols[nth].st_info == ELF64_ST_INFO(STB_GLOBAL, STT_FUNC) &&
                !strcmp(names + symbols[nth].st_name, name))
                return true;
    }
    return false;
}

static void do_nothing(argument_t argument IGNORED) {}

int fake_function(void **function, void *loaded, const char *name)
{
    const module_t *module = loaded;
    if (module->code)
        return has_kernel(module->code, name) ? STORE(function, do_nothing) : NOT_FOUND;
    return (*function = dlsym(module->library, name)) ? 0 : NOT_FOUND;
}

static void run(void *argument)
{
    launch_t *launch = argument;
    running_device = launch->device;
    for (thread.block = 0; thread.block < launch->blocks; thread.block++)
        for (thread.number = 0; thread.number < launch->threads; thread.number++)
            launch->function(launch->argument);
}

int fake_launch(void *function, unsigned blocks, unsigned threads, stream_t *stream, void **arguments)
{
    if (!blocks || threads > 1024 || fake_current_device() < 0)
        return INVALID_VALUE;
    launch_t *launch = malloc(sizeof *launch);
    *launch = (launch_t){function, *(argument_t *)arguments[0], blocks, threads, fake_current_device()};
    fake_enqueue(stream, run, launch);
    return 0;
}

int fake_copy_batch(const uintptr_t *to, const uintptr_t *from, const size_t *lengths, size_t count,
                    stream_t *stream)
{
    for (size_t nth = 0; nth < count; nth++)
        fake_copy(stream, to[nth], from[nth], lengths[nth]);
    return stream && count ? 0 : INVALID_VALUE;
}
