/** Enclose declarations that have C linkage in C++ too. */
#ifndef __cplusplus
#define BEGIN_C_DECLS
#define END_C_DECLS
#else
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS }
#endif

/*
 * Bits.
 */

/** The `uint64_t` with only bit `index` set. It also works in `#if`. */
#define UCS_BIT(index) (UINT64_C(1) << (index))

/** The `uint64_t` with its lowest `count` bits set; all of them from 64 on. */
#define UCS_MASK(count) ((count) < 64 ? UCS_BIT((count) & 63) - 1 : UINT64_MAX)

/** Bit `index` of `value`, as 0 or 1. */
#define UCS_BIT_GET(value, index) ((UCS_BIT(index) & (value)) != 0)

/*
 * Attributes of functions (F), structures (S) and variables (V).
 */

#define UCS_F_ALWAYS_INLINE inline __attribute__((__always_inline__))
#define UCS_F_CTOR __attribute__((__constructor__))
#define UCS_F_DTOR __attribute__((__destructor__))
#define UCS_F_MAYBE_UNUSED __attribute__((__unused__))
#define UCS_F_NOINLINE __attribute__((__noinline__))
#define UCS_F_NON_NULL __attribute__((__nonnull__))
#define UCS_F_NORETURN __attribute__((__noreturn__))
#define UCS_F_NO_SANITIZE_ADDRESS __attribute__((__no_sanitize_address__))
#define UCS_F_PRINTF(format, first) __attribute__((__format__(__printf__, format, first)))
#define UCS_F_PURE __attribute__((__pure__))
#define UCS_S_MAY_ALIAS __attribute__((__may_alias__))
#define UCS_S_PACKED __attribute__((__packed__))
#define UCS_V_ALIGNED(bytes) __attribute__((__aligned__(bytes)))
#define UCS_V_UNUSED __attribute__((__unused__))

/*
 * Types.
 */

/** The type of an expression. */
#define ucs_typeof(expression) __typeof__(expression)

/** The offset, the type and the size of a member of a structure. */
#define ucs_offsetof(type, member) offsetof(type, member)
#define ucs_field_type(type, member) __typeof__(((type *)NULL)->member)
#define ucs_field_sizeof(type, member) sizeof(ucs_field_type(type, member))

/** The number of elements of an array. */
#define ucs_static_array_size(array) (sizeof(array) / sizeof(*(array)))

/** Whether an integer type has no negative values. */
#define ucs_is_unsigned_type(type) ((type)0 < (type)~(type)0)

/** Whether two types are the same. Only for C. */
#define ucs_same_type(one, other) __builtin_types_compatible_p(one, other)

/*
 * Pointers.
 */

/** The address `bytes` bytes after `pointer`. */
#define UCS_PTR_BYTE_OFFSET(pointer, bytes) ((void *)((uintptr_t)(pointer) + (uintptr_t)(bytes)))

/** The address just after a `type` that is at `pointer`. */
#define UCS_PTR_TYPE_OFFSET(pointer, type) UCS_PTR_BYTE_OFFSET(pointer, sizeof(type))

/** How many bytes `end` lies after `start`. */
#define UCS_PTR_BYTE_DIFF(start, end) ((ptrdiff_t)(end) - (ptrdiff_t)(start))

/** The `type` whose `member` is at `pointer`. */
#define ucs_container_of(pointer, type, member) \
    ((type *)UCS_PTR_BYTE_OFFSET(pointer, -offsetof(type, member)))

/** The `type` whose member `super` is at `pointer`. */
#define ucs_derived_of(pointer, type) ucs_container_of(pointer, type, super)

/** A pointer as the pointer type `type`, without a warning about losing `const`. */
#define ucs_const_cast(type, pointer) ((type)UCS_PTR_BYTE_OFFSET(pointer, 0))

/*
 * Statements.
 */

/** Stops the compilation unless a constant condition holds. */
#define UCS_STATIC_ASSERT(condition) (void)sizeof(char[(condition) ? 1 : -1]);

/** Does nothing. */
#define UCS_EMPTY_STATEMENT {}

/** Marks a variable that is set on every path. It has no effect. */
#define UCS_V_INITIALIZED(variable) ((void)sizeof(variable))

/** A loop that points `element` at each of the `count` elements of `array` in turn. */
#define ucs_carray_for_each(element, array, count) \
    for ((element) = (array); (size_t)((element) - (array)) < (size_t)(count); (element)++)

/** Exchanges what two pointers point to. */
#define ucs_swap(one, other) \
    { \
        __typeof__(*(other)) ucxrs_held = *(other); \
        *(other) = *(one); \
        *(one) = ucxrs_held; \
    }

/*
 * Hints to the compiler.
 */

/** The most bytes that it is prudent to put on the stack at once. */
#define UCS_ALLOCA_MAX_SIZE 1200

/** A value that is usually 1, or usually 0. */
#define ucs_likely(value) __builtin_expect((value), 1)
#define ucs_unlikely(value) __builtin_expect((value), 0)

/** Whether the compiler knows a value. */
#define ucs_is_constant(value) __builtin_constant_p(value)

/** Keeps the compiler, but not the CPU, from moving memory accesses across it. */
#define ucs_compiler_fence() __atomic_signal_fence(__ATOMIC_SEQ_CST)

/** Bring memory into the cache, to stay there or (`nt`) for a single use. */
#define ucs_read_prefetch(address) __builtin_prefetch(address)
#define ucs_write_prefetch(address) __builtin_prefetch((address), 1)
#define ucs_nt_read_prefetch(address) __builtin_prefetch((address), 0, 0)
#define ucs_nt_write_prefetch(address) __builtin_prefetch((address), 1, 0)

/*
 * Loading.
 */

/** Written before a block, these have it run when the program or library is loaded, or unloaded. */
#define UCS_STATIC_INIT UCXRS_HOOK(UCS_F_CTOR, __COUNTER__)
#define UCS_STATIC_CLEANUP UCXRS_HOOK(UCS_F_DTOR, __COUNTER__)
#define UCXRS_HOOK(when, number) UCXRS_NUMBERED_HOOK(when, number)
#define UCXRS_NUMBERED_HOOK(when, number) when static void ucxrs_hook_##number(void)
