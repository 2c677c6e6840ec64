/*
 * NVRTC and hipRTC, for the fake driver. The C compiler makes a library of the kernels, in the
 * current directory, and its name is the code. FAKE_RTC_PRELUDE names CPU.h.
 */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    char source[32], library[40];
} program_t;

static int create(program_t **made, const char *text)
{
    program_t *program = *made = malloc(sizeof *program);
    strcpy(program->source, "./kernels-XXXXXX");
    int file = mkstemp(program->source);
    snprintf(program->library, sizeof program->library, "%s.so", program->source);
    return dprintf(file, "%s", text) < 0 || close(file);
}

static int compile(program_t *program, int count, char **options)
{
    /* A misaligned word ends the process, as it would end a kernel. */
    char *words[32] = {"cc", "-x", "c", "-shared", "-fPIC", "-fsanitize=alignment",
                       "-fsanitize-undefined-trap-on-error", "-include", getenv("FAKE_RTC_PRELUDE"),
                       program->source, "-o", program->library};
    for (int nth = 0, used = 12; nth < count; nth++)
        if (!strncmp(options[nth], "-D", 2))
            words[used++] = options[nth];
    pid_t child;
    int status;
    return posix_spawnp(&child, "cc", NULL, NULL, words, environ) || waitpid(child, &status, 0) < 0 ||
           status;
}

static int name_size(program_t *program, size_t *size)
{
    *size = strlen(program->library) + 1;
    return 0;
}

static int name(program_t *program, char *text)
{
    strcpy(text, program->library);
    return 0;
}

static int destroy(program_t **program)
{
    free(*program);
    return 0;
}

int nvrtcVersion(int *major, int *minor)
{
    *major = 12;
    *minor = 0;
    return 0;
}

#define OFFER(call, nvidia, amd)                                                                   \
    typeof(call) nvrtc##nvidia __attribute__((alias(#call))), hiprtc##amd __attribute__((alias(#call)))

OFFER(create, CreateProgram, CreateProgram);
OFFER(compile, CompileProgram, CompileProgram);
OFFER(name_size, GetProgramLogSize, GetProgramLogSize);
OFFER(name, GetProgramLog, GetProgramLog);
OFFER(name_size, GetCUBINSize, GetCodeSize);
OFFER(name, GetCUBIN, GetCode);
OFFER(destroy, DestroyProgram, DestroyProgram);
