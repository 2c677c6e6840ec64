/* Upstream's macros for arrays use these, which it does not install. */
#ifndef HARNESS_PRIVATE_MACROS_H
#define HARNESS_PRIVATE_MACROS_H

#include <alloca.h>

#define ucs_alloca alloca
#define ucs_assert(condition) CHECK(condition)
#define ucs_assertv(condition, ...) CHECK(condition)
#define ucs_fatal(...) fail("a fatal error in a macro")

#endif
