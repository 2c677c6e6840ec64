/*
 * The vector copy of ppc64 (VSX) and s390x (z vector), whose vector types the oldest supported
 * Rust lacks. The build enables those instructions for this file alone, and it is called only on a
 * CPU that has them. Both architectures load and store 16-byte vectors at any alignment.
 */

#include <stddef.h>
#include <stdint.h>

typedef unsigned char vec16 __attribute__((vector_size(16), aligned(1), may_alias));

enum { LINE = 4 * sizeof(vec16) };

static inline void move_line(unsigned char *dst, const unsigned char *src)
{
    const vec16 *from = (const vec16 *)src;
    vec16 *to = (vec16 *)dst;
    vec16 a = from[0], b = from[1], c = from[2], d = from[3];

    to[0] = a;
    to[1] = b;
    to[2] = c;
    to[3] = d;
}

/* `len` is more than LINE. The ends overlap the middle, whose stores are aligned. */
void ucx_arch_vector_copy(unsigned char *dst, const unsigned char *src, size_t len)
{
    size_t last = len - LINE;

    move_line(dst, src);
    for (size_t at = LINE - (uintptr_t)dst % LINE; at < last; at += LINE) {
        move_line(dst + at, src + at);
    }
    move_line(dst + last, src + last);
}
