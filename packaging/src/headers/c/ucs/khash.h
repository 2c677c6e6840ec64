/* This has the interface of klib's khash.h, so a program's own copy of that stands in for it. */
#ifndef __AC_KHASH_H
#define __AC_KHASH_H

typedef uint32_t khint32_t;
typedef uint64_t khint64_t;
typedef const char *kh_cstr_t;

/** The index of a bucket. */
typedef khint32_t khint_t;
typedef khint_t khiter_t;

/** A program may define these first, to choose the allocator. */
#ifndef kcalloc
#define kcalloc(count, size) calloc(count, size)
#endif
#ifndef kfree
#define kfree(block) free(block)
#endif

#ifndef kh_inline
#define kh_inline inline
#endif
#ifndef klib_unused
#define klib_unused __attribute__((__unused__))
#endif

/** The type of the tables called `name`, and an empty one. */
#define khash_t(name) kh_##name##_t
#define KHASH_STATIC_INITIALIZER { 0, 0, 0, 0, NULL, NULL, NULL }

/** Make and end a table: on the heap, or in place. */
#define kh_init(name) kh_init_##name()
#define kh_destroy(name, table) kh_destroy_##name(table)
#define kh_init_inplace(name, table) kh_init_##name##_inplace(table)
#define kh_destroy_inplace(name, table) kh_destroy_##name##_inplace(table)

/** Removes every key. */
#define kh_clear(name, table) kh_clear_##name(table)

/** Gives a table at least `count` buckets, and enough for its keys. Returns 0, or -1. */
#define kh_resize(name, table, count) kh_resize_##name(table, count)

/** The bucket of a key, or `kh_end`. */
#define kh_get(name, table, key) kh_get_##name(table, key)

/** The bucket of a key, which is added if need be, and may move the others. `*outcome` says which. */
#define kh_put(name, table, key, outcome) kh_put_##name(table, key, outcome)
#define UCS_KH_PUT_FAILED (-1)
#define UCS_KH_PUT_KEY_PRESENT 0
#define UCS_KH_PUT_BUCKET_EMPTY 1
#define UCS_KH_PUT_BUCKET_CLEAR 2

/** Empties a bucket. No other key moves. */
#define kh_del(name, table, bucket) kh_del_##name(table, bucket)

/** What a bucket holds. */
#define kh_exist(table, bucket) (UCXRS_KH_STATES(table)[bucket] == UCXRS_KH_USED)
#define kh_key(table, bucket) ((table)->keys[bucket])
#define kh_value(table, bucket) ((table)->vals[bucket])
#define kh_val(table, bucket) kh_value(table, bucket)

/** The number of keys, and the range of buckets. */
#define kh_size(table) ((table)->size)
#define kh_n_buckets(table) ((table)->n_buckets)
#define kh_begin(table) ((khint_t)0)
#define kh_end(table) kh_n_buckets(table)

/** Run `code` for each entry, with its key or its value in these variables. It may delete. */
#define kh_foreach(table, key, value, code) \
    UCXRS_KH_EACH(table, (key) = kh_key(table, ucxrs_at); (value) = kh_val(table, ucxrs_at); code)
#define kh_foreach_key(table, key, code) UCXRS_KH_EACH(table, (key) = kh_key(table, ucxrs_at); code)
#define kh_foreach_value(table, value, code) \
    UCXRS_KH_EACH(table, (value) = kh_val(table, ucxrs_at); code)
#define UCXRS_KH_EACH(table, ...) \
    { \
        for (khint_t ucxrs_at = 0; ucxrs_at < kh_end(table); ucxrs_at++) { \
            if (kh_exist(table, ucxrs_at)) { \
                __VA_ARGS__; \
            } \
        } \
    }

/** Hashes and comparisons. A table mixes each hash further, so a plain one will do. */
#define kh_int_hash_func(key) ((khint32_t)(key))
#define kh_int_hash_func2(key) kh_int_hash_func(key)
#define kh_int_hash_equal(one, other) ((one) == (other))
#define kh_int64_hash_func(key) ucxrs_kh_mix((khint64_t)(key))
#define kh_int64_hash_equal(one, other) ((one) == (other))
#define kh_str_hash_func(key) ucxrs_kh_hash_text(key)

static inline int kh_str_hash_equal(const char *one, const char *other)
{
    return !strcmp(one, other);
}

static inline khint32_t ucxrs_kh_mix(khint64_t key)
{
    return (khint32_t)((key ^ key >> 29) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

/* FNV-1a. */
static inline khint32_t ucxrs_kh_hash_text(const char *text)
{
    khint32_t hash = 2166136261u;
    while (*text) {
        hash = (hash ^ (unsigned char)*text++) * 16777619u;
    }
    return hash;
}

/** Define tables of the usual keys. */
#define KHASH_MAP_INIT_INT(name, value_type) UCXRS_KH_OF(name, khint32_t, value_type, 1, kh_int)
#define KHASH_MAP_INIT_INT64(name, value_type) UCXRS_KH_OF(name, khint64_t, value_type, 1, kh_int64)
#define KHASH_MAP_INIT_STR(name, value_type) UCXRS_KH_OF(name, kh_cstr_t, value_type, 1, kh_str)
#define KHASH_SET_INIT_INT(name) UCXRS_KH_OF(name, khint32_t, char, 0, kh_int)
#define KHASH_SET_INIT_INT64(name) UCXRS_KH_OF(name, khint64_t, char, 0, kh_int64)
#define KHASH_SET_INIT_STR(name) UCXRS_KH_OF(name, kh_cstr_t, char, 0, kh_str)
#define UCXRS_KH_OF(name, key_type, value_type, is_map, kind) \
    KHASH_INIT(name, key_type, value_type, is_map, kind##_hash_func, kind##_hash_equal)

/** Define any table: whole, or its type and its functions apart. `scope` goes before each function. */
#define KHASH_INIT(name, key_type, value_type, is_map, hash, equal) \
    KHASH_INIT2(name, static inline klib_unused, key_type, value_type, is_map, hash, equal)
#define KHASH_INIT2(name, scope, key_type, value_type, is_map, hash, equal) \
    KHASH_TYPE(name, key_type, value_type) \
    __KHASH_IMPL(name, scope, key_type, value_type, is_map, hash, equal)
#define KHASH_IMPL(name, key_type, value_type, is_map, hash, equal) \
    __KHASH_IMPL(name, static inline klib_unused, key_type, value_type, is_map, hash, equal)
#define __KHASH_TYPE KHASH_TYPE

/** Declares a table whose functions another file defines. */
#define KHASH_DECLARE(name, key_type, value_type) \
    KHASH_TYPE(name, key_type, value_type) \
    khash_t(name) *kh_init_##name(void); \
    khash_t(name) *kh_init_##name##_inplace(khash_t(name) *); \
    void kh_destroy_##name(khash_t(name) *); \
    void kh_destroy_##name##_inplace(khash_t(name) *); \
    void kh_clear_##name(khash_t(name) *); \
    int kh_resize_##name(khash_t(name) *, khint_t); \
    khint_t kh_get_##name(const khash_t(name) *, key_type); \
    khint_t kh_put_##name(khash_t(name) *, key_type, int *); \
    void kh_del_##name(khash_t(name) *, khint_t);

/*
 * The table probes linearly. `flags` has a byte for each bucket. `n_occupied` counts the buckets
 * that are not free, and stays within `upper_bound`, so every search ends.
 */
enum { UCXRS_KH_FREE, UCXRS_KH_USED, UCXRS_KH_DELETED };
#define UCXRS_KH_STATES(table) ((unsigned char *)(table)->flags)

#define KHASH_TYPE(name, key_type, value_type) \
    typedef struct kh_##name##_s { \
        khint_t n_buckets, size, n_occupied, upper_bound; \
        khint32_t *flags; \
        key_type *keys; \
        value_type *vals; \
    } kh_##name##_t;

#define __KHASH_IMPL(name, scope, key_type, value_type, is_map, hash, equal) \
    /* The key's bucket, or else the first in which it can be put. */ \
    static inline khint_t ucxrs_kh_probe_##name(const kh_##name##_t *h, key_type key) \
    { \
        khint_t last = h->n_buckets - 1, at = ucxrs_kh_mix(hash(key)) & last, spare = kh_end(h); \
        for (; UCXRS_KH_STATES(h)[at] != UCXRS_KH_FREE; at = (at + 1) & last) { \
            if (!kh_exist(h, at)) \
                spare = spare == kh_end(h) ? at : spare; \
            else if (equal(h->keys[at], key)) \
                return at; \
        } \
        return spare == kh_end(h) ? at : spare; \
    } \
    scope kh_##name##_t *kh_init_##name(void) \
    { \
        return (kh_##name##_t *)kcalloc(1, sizeof(kh_##name##_t)); \
    } \
    scope kh_##name##_t *kh_init_##name##_inplace(kh_##name##_t *h) \
    { \
        return (kh_##name##_t *)memset(h, 0, sizeof(*h)); \
    } \
    scope void kh_destroy_##name##_inplace(kh_##name##_t *h) \
    { \
        kfree(h->flags); \
        kfree((void *)h->keys); \
        kfree((void *)h->vals); \
    } \
    scope void kh_destroy_##name(kh_##name##_t *h) \
    { \
        if (h) \
            kh_destroy_##name##_inplace(h); \
        kfree(h); \
    } \
    scope void kh_clear_##name(kh_##name##_t *h) \
    { \
        if (!h || !h->n_buckets) \
            return; \
        memset(h->flags, UCXRS_KH_FREE, h->n_buckets); \
        h->size = h->n_occupied = 0; \
    } \
    scope int kh_resize_##name(kh_##name##_t *h, khint_t count) \
    { \
        kh_##name##_t made = KHASH_STATIC_INITIALIZER; \
        for (made.n_buckets = 4; made.n_buckets < count || made.n_buckets / 4 * 3 <= h->size;) { \
            if (!(made.n_buckets *= 2)) \
                return -1; \
        } \
        made.flags = (khint32_t *)kcalloc(made.n_buckets, 1); \
        made.keys = (key_type *)kcalloc(made.n_buckets, sizeof(key_type)); \
        if (is_map) \
            made.vals = (value_type *)kcalloc(made.n_buckets, sizeof(value_type)); \
        if (!made.flags || !made.keys || ((is_map) && !made.vals)) { \
            kh_destroy_##name##_inplace(&made); \
            return -1; \
        } \
        UCXRS_KH_EACH(h, { \
            khint_t to = ucxrs_kh_probe_##name(&made, h->keys[ucxrs_at]); \
            UCXRS_KH_STATES(&made)[to] = UCXRS_KH_USED; \
            made.keys[to] = h->keys[ucxrs_at]; \
            if (is_map) \
                made.vals[to] = h->vals[ucxrs_at]; \
        }) \
        made.size = made.n_occupied = h->size; \
        made.upper_bound = made.n_buckets / 4 * 3; \
        kh_destroy_##name##_inplace(h); \
        *h = made; \
        return 0; \
    } \
    scope khint_t kh_get_##name(const kh_##name##_t *h, key_type key) \
    { \
        khint_t at = h->size ? ucxrs_kh_probe_##name(h, key) : 0; \
        return h->size && kh_exist(h, at) ? at : kh_end(h); \
    } \
    scope khint_t kh_put_##name(kh_##name##_t *h, key_type key, int *outcome) \
    { \
        khint_t at; \
        if (h->n_occupied >= h->upper_bound && kh_resize_##name(h, 2 * h->size + 1)) { \
            *outcome = UCS_KH_PUT_FAILED; \
            return kh_end(h); \
        } \
        at = ucxrs_kh_probe_##name(h, key); \
        if (kh_exist(h, at)) { \
            *outcome = UCS_KH_PUT_KEY_PRESENT; \
            return at; \
        } \
        *outcome = UCXRS_KH_STATES(h)[at] ? UCS_KH_PUT_BUCKET_CLEAR : UCS_KH_PUT_BUCKET_EMPTY; \
        h->n_occupied += *outcome == UCS_KH_PUT_BUCKET_EMPTY; \
        h->size++; \
        h->keys[at] = key; \
        UCXRS_KH_STATES(h)[at] = UCXRS_KH_USED; \
        return at; \
    } \
    scope void kh_del_##name(kh_##name##_t *h, khint_t at) \
    { \
        if (at < kh_end(h) && kh_exist(h, at)) { \
            UCXRS_KH_STATES(h)[at] = UCXRS_KH_DELETED; \
            h->size--; \
        } \
    }

#endif
