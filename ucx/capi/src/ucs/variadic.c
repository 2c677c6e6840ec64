/* The exports that take `...` or a `va_list`. Each reads those, and leaves the rest to Rust. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ucxrs_log(const char *file, unsigned line, const char *function, unsigned level,
               const void *component, const char *text);
void ucxrs_log_write(const char *file, unsigned line, unsigned level, const void *component,
                     const char *text);
void ucxrs_name_thread(const char *name);
_Noreturn void ucxrs_fatal(const char *file, unsigned line, const char *text);
void ucxrs_string_buffer_append(void *strb, const char *text);
void ucxrs_table_add_cell(void *table, unsigned row, unsigned span, unsigned align,
                          const char *text);

typedef signed char status_t;
status_t ucs_string_set_add(void *set, const char *text);
status_t ucs_string_alloc_path_buffer(char **buffer, const char *name);

enum { ERR_NO_MEMORY = -4, LOG_FUNC_RC_CONTINUE = 1 };
typedef unsigned log_handler_t(const char *file, unsigned line, const char *function,
                               unsigned level, const void *component, const char *format,
                               va_list arguments);

typedef void callback_t(void);
signed char ucxrs_vfs_add_dir(void *owner, void *object, const char *path);
signed char ucxrs_vfs_add_link(void *owner, void *target, const char *path);
signed char ucxrs_vfs_add_file(void *owner, callback_t *read, callback_t *write, void *argument,
                               uint64_t number, const char *path);

/* The text, to be freed. It is null if there is no memory. */
static char *formatted(const char *format, va_list arguments)
{
    char *text;
    return vasprintf(&text, format, arguments) < 0 ? NULL : text;
}

/* Declares `text`, as that function makes it. */
#define FORMAT_TEXT(format)                                                                    \
    va_list arguments;                                                                         \
    va_start(arguments, format);                                                               \
    char *text = formatted(format, arguments);                                                 \
    va_end(arguments)

void ucs_log_dispatch(const char *file, unsigned line, const char *function, unsigned level,
                      void *component, const char *format, ...)
{
    FORMAT_TEXT(format);
    ucxrs_log(file, line, function, level, component, text ? text : format);
    free(text);
}

unsigned ucxrs_call_log_handler(log_handler_t *handler, const char *file, unsigned line,
                                const char *function, unsigned level, const void *component,
                                const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    unsigned next = handler(file, line, function, level, component, format, arguments);
    va_end(arguments);
    return next;
}

unsigned ucs_log_default_handler(const char *file, unsigned line, const char *function,
                                 unsigned level, const void *component, const char *format,
                                 va_list arguments)
{
    char *text = formatted(format, arguments);
    (void)function;
    ucxrs_log_write(file, line, level, component, text ? text : format);
    free(text);
    return LOG_FUNC_RC_CONTINUE;
}

void ucs_log_fatal_error(const char *format, ...)
{
    FORMAT_TEXT(format);
    fprintf(stderr, "%s\n", text ? text : format);
    free(text);
}

void ucs_log_set_thread_name(const char *format, ...)
{
    FORMAT_TEXT(format);
    ucxrs_name_thread(text);
    free(text);
}

void ucs_fatal_error_format(const char *file, unsigned line, const char *function,
                            const char *format, ...)
{
    FORMAT_TEXT(format);
    (void)function;
    ucxrs_fatal(file, line, text ? text : format);
}

void ucs_string_buffer_appendf(void *strb, const char *format, ...)
{
    FORMAT_TEXT(format);
    ucxrs_string_buffer_append(strb, text);
    free(text);
}

void ucs_table_row_add_cell_fmt(void *table, unsigned row, unsigned span, unsigned align,
                                const char *format, ...)
{
    FORMAT_TEXT(format);
    ucxrs_table_add_cell(table, row, span, align, text);
    free(text);
}

void ucs_vsnprintf_safe(char *buffer, size_t size, const char *format, va_list arguments)
{
    if (vsnprintf(buffer, size, format, arguments) < 0 && size > 0) {
        buffer[0] = '\0';
    }
}

void ucs_snprintf_safe(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    ucs_vsnprintf_safe(buffer, size, format, arguments);
    va_end(arguments);
}

void ucs_snprintf_zero(char *buffer, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(buffer, size, format, arguments);
    va_end(arguments);
    size_t used = length < 0 ? 0 : (size_t)length;
    if (used < size) {
        memset(buffer + used, 0, size - used);
    }
}

void ucs_string_buffer_vappendf(void *strb, const char *format, va_list arguments)
{
    char *text = formatted(format, arguments);
    ucxrs_string_buffer_append(strb, text);
    free(text);
}

status_t ucs_string_set_addf(void *set, const char *format, ...)
{
    FORMAT_TEXT(format);
    status_t status = text ? ucs_string_set_add(set, text) : ERR_NO_MEMORY;
    free(text);
    return status;
}

status_t ucs_string_alloc_formatted_path(char **buffer, const char *name, const char *format, ...)
{
    status_t status = ucs_string_alloc_path_buffer(buffer, name);
    if (!status) {
        va_list arguments;
        va_start(arguments, format);
        ucs_vsnprintf_safe(*buffer, PATH_MAX, format, arguments);
        va_end(arguments);
    }
    return status;
}

char *ucs_string_split(char *text, const char *delimiters, int count, ...)
{
    va_list places;
    va_start(places, count);
    while (count-- > 0) {
        *va_arg(places, char **) = strsep(&text, delimiters);
    }
    va_end(places);
    return text;
}

#define RETURN_WITH_TEXT(format, call)                                                         \
    FORMAT_TEXT(format);                                                                       \
    signed char status = text ? call : ERR_NO_MEMORY;                                          \
    free(text);                                                                                \
    return status

signed char ucs_vfs_obj_add_dir(void *owner, void *object, const char *format, ...)
{
    RETURN_WITH_TEXT(format, ucxrs_vfs_add_dir(owner, object, text));
}

signed char ucs_vfs_obj_add_sym_link(void *owner, void *target, const char *format, ...)
{
    RETURN_WITH_TEXT(format, ucxrs_vfs_add_link(owner, target, text));
}

signed char ucs_vfs_obj_add_ro_file(void *owner, callback_t *read, void *argument, uint64_t number,
                                    const char *format, ...)
{
    RETURN_WITH_TEXT(format, ucxrs_vfs_add_file(owner, read, NULL, argument, number, text));
}

signed char ucs_vfs_obj_add_rw_file(void *owner, callback_t *read, callback_t *write,
                                    void *argument, uint64_t number, const char *format, ...)
{
    RETURN_WITH_TEXT(format, ucxrs_vfs_add_file(owner, read, write, argument, number, text));
}
