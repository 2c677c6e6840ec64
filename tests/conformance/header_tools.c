/* The macros and inline functions of libucs's headers, and its small algorithms. */
#include "harness/capture.h"
#include "harness/private_macros.h"

#include <ucs/algorithm/crc.h>
#include <ucs/algorithm/qsort_r.h>
#include <ucs/algorithm/string_distance.h>
#include <ucs/arch/atomic.h>
#include <ucs/datastruct/array.h>
#include <ucs/datastruct/hlist.h>
#include <ucs/datastruct/khash.h>
#include <ucs/datastruct/linear_func.h>
#include <ucs/profile/profile_off.h>
#include <ucs/sys/math.h>
#include <ucs/type/class.h>
#include <ucs/type/init_once.h>
#include <ucs/type/param.h>
#include <ucs/type/spinlock.h>

#define PLUS(factor, item) +(factor) * (item)
#define PRODUCT(unused, pair) UCS_PP_TUPLE_0 pair * UCS_PP_TUPLE_1 pair

static int difference(UCS_FUNC_DEFINE_ARGS(int, short)) { return arg0 - arg1; }
static UCS_PROFILE_FUNC(int, twice, (value), int value) { return 2 * value; }

static int loaded;
UCS_STATIC_INIT { loaded += 1; }
UCS_STATIC_INIT { loaded += 2; }

CASE(the_preprocessor_counts_maps_and_zips, .bare = true)
{
    int products[] = {UCS_PP_FOREACH_SEP(PRODUCT, _, UCS_PP_ZIP((UCS_PP_SEQ(3)), (5, 6, 7)))};
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = 3, .request_size = 4};
    CHECK(LENGTH(products) == 3 && products[0] == 0 && products[1] == 6 && products[2] == 14);
    CHECK(UCS_PP_NUM_ARGS() == 0 && UCS_PP_NUM_ARGS(a, (b, c)) == 2);
    EQUAL(0 UCS_PP_FOREACH(PLUS, 2, UCS_PP_SEQ(21)), 420);
    EQUAL(1 UCS_PP_FOREACH(PLUS, 2, UCS_PP_SEQ(0)), 1);
    SAME_TEXT(UCS_PP_QUOTE(MAX_RANKS) UCS_PP_MAKE_STRING(MAX_RANKS), "MAX_RANKS32");
    EQUAL(UCS_PROFILE_CALL(twice, difference(5, 2)), 6);
    EQUAL(UCS_PARAM_VALUE(UCP_PARAM_FIELD, &params, features, FEATURES, 9), 3);
    EQUAL(UCS_PARAM_VALUE(UCP_PARAM_FIELD, &params, request_size, REQUEST_SIZE, 9), 9);
    EQUAL(loaded, 3);
}

CASE(bits_are_found_and_counted, .bare = true)
{
    enum { FOLDED = ucs_ilog2(4096) };
    const uint8_t one[] = {0xab, 0x80, 0x0f}, other[] = {0xab, 0x81, 0};
    unsigned index, sum = 0, part, parts = 0;
    CHECK(FOLDED == 12 && ucs_ilog2(UINT64_MAX) == 63 && ucs_ilog2_or0(0) == 0);
    CHECK(ucs_ffs32(12) == 2 && ucs_ffs64(UCS_BIT(40)) == 40 && ucs_ffs64_safe(0) == 64);
    CHECK(ucs_popcount(-1) == 32 && ucs_popcount(UINT64_MAX) == 64);
    CHECK(ucs_count_leading_zero_bits(1u) == 31 && ucs_count_trailing_zero_bits(UCS_BIT(33)) == 33);
    CHECK(ucs_bitmap2idx(0xf0, 6) == 2 && ucs_idx2bitmap(0xf0, 1) == 5);
    CHECK(ucs_count_ptr_trailing_zero_bits(one, 20) == 11);
    CHECK(ucs_bitwise_is_equal(one, other, 15) && !ucs_bitwise_is_equal(one, other, 16));
    ucs_for_each_bit(index, UCS_BIT(63) | 5)
        sum = 100 * sum + index + 1;
    EQUAL(sum, 10364);
    ucs_for_each_submask(part, 5u)
        parts = 10 * parts + part + 1;
    EQUAL(parts, 1256);
}

CASE(arithmetic_evaluates_once_and_rounds_as_it_says, .bare = true)
{
    int calls = 0, chosen;
    double x;
    ucs_linear_func_t steep = ucs_linear_func_make(1, 3), flat = ucs_linear_func_make(5, 1);
    CHECK(ucs_max(ucs_min(++calls, 7), 0) == 1 && calls == 1 && ucs_min(2.5, 3) == 2.5);
    CHECK(ucs_is_pow2(64) && !ucs_is_pow2(0) && ucs_is_pow2_or_zero(0) && !ucs_is_pow2(6));
    CHECK(ucs_div_round_up(9, 4) == 3 && ucs_div_round_up(8, 4) == 2 && ucs_signum(-3) == -1);
    CHECK(!ucs_fp_compare(1, 1 + 1e-9) && ucs_fp_compare(1, 2) < 0 && ucs_log2(8) == 3);
    CHECK(ucs_double_to_sizet(2.5, 9) == 3 && ucs_double_to_sizet(1e30, 9) == 9);
    CHECK(ucs_test_flags(4, 1, 4) && !ucs_test_flags(2, 1, 4) && !ucs_test_all_flags(5, 7));
    CHECK(ucs_convert_flag(6, 2, 16) == 16 && UCS_GBYTE == 1 << 30);
    CHECK(UCS_CIRCULAR_COMPARE8(250, <, 3) && UCS_CIRCULAR_COMPARE16(3, >=, 65530));
    OK(ucs_linear_func_intersect(steep, flat, &x));
    CHECK(x == 2 && ucs_linear_func_apply(ucs_linear_func_compose(steep, flat), 1) == 19);
    STATUS(ucs_linear_func_intersect(flat, flat, &x), UCS_ERR_INVALID_PARAM);
    OK(ucs_rand_range(-2, -1, &chosen));
    CHECK((chosen == -2 || chosen == -1) && ucs_rand() >= 0 && ucs_get_prime(0) != ucs_get_prime(1));
}

CASE(atomics_return_the_old_value, .bare = true)
{
    uint64_t wide = 10;
    uint8_t narrow = 255;
    ucs_atomic_add8(&narrow, 2);
    CHECK(ucs_atomic_for8(&narrow, 6) == 1 && ucs_atomic_fxor8(&narrow, 3) == 7);
    CHECK(ucs_atomic_fand8(&narrow, 12) == 4 && ucs_atomic_swap8(&narrow, 9) == 4);
    CHECK(ucs_atomic_fsub64(&wide, 3) == 10 && ucs_atomic_cswap64(&wide, 1, 2) == 7);
    CHECK(ucs_atomic_bool_cswap64(&wide, 7, 2) && !ucs_atomic_bool_cswap64(&wide, 7, 3) && wide == 2);
}

CASE(a_block_runs_once_until_it_is_cleaned_up, .bare = true)
{
    ucs_init_once_t once = UCS_INIT_ONCE_INITIALIZER;
    ucs_recursive_spinlock_t lock;
    int trace = 0;
    for (int round = 0; round < 4; round++) {
        UCS_INIT_ONCE(&once) { trace = 10 * trace + 1; }
        if (round == 1) {
            UCS_CLEANUP_ONCE(&once) { trace = 10 * trace + 2; }
            UCS_CLEANUP_ONCE(&once) { trace = 0; }
        }
    }
    EQUAL(trace, 121);
    OK(ucs_recursive_spinlock_init(&lock, 0));
    CHECK(ucs_recursive_spin_trylock(&lock) && ucs_recursive_spin_trylock(&lock));
    ucs_recursive_spin_unlock(&lock);
    CHECK(ucs_recursive_spinlock_is_held(&lock) && ucs_spinlock_is_held(&lock.super));
    ucs_recursive_spin_unlock(&lock);
    CHECK(!ucs_recursive_spinlock_is_held(&lock) && !ucs_spinlock_is_held(&lock.super));
}

typedef struct {
    int digit;
    ucs_list_link_t link;
    ucs_hlist_link_t hlink;
} item_t;

CASE(lists_are_spliced_and_emptied_in_order, .bare = true)
{
    item_t items[] = {{.digit = 1}, {.digit = 2}, {.digit = 3}, {.digit = 4}}, *item, *next;
    UCS_LIST_HEAD(list);
    UCS_LIST_HEAD(rest);
    int digits = 0;
    ucs_list_add_tail(&list, &items[3].link);
    ucs_list_replace(&items[3].link, &items[0].link);
    ucs_list_splice_tail(&list, &rest);
    CHECK(ucs_list_is_only(&list, &items[0].link));
    for (int i = 1; i < 4; i++)
        ucs_list_add_tail(&rest, &items[i].link);
    ucs_list_splice_tail(&list, &rest);
    CHECK(ucs_list_length(&list) == 4 && ucs_list_tail(&list, item_t, link) == &items[3]);
    CHECK(ucs_list_extract_head(&list, item_t, link) == &items[0]);
    ucs_list_for_each_safe(item, next, &list, link) {
        digits = 10 * digits + item->digit;
        ucs_list_del(&item->link);
        item->link.next = NULL;
    }
    CHECK(digits == 234 && ucs_list_is_empty(&list));
}

CASE(a_detached_head_follows_its_first_element, .bare = true)
{
    item_t items[] = {{.digit = 1}, {.digit = 2}, {.digit = 3}, {.digit = 4}}, *item, *next;
    ucs_hlist_head_t head, spare;
    int digits = 0;
    ucs_hlist_head_init(&head);
    for (int i = 1; i < 4; i++)
        ucs_hlist_add_tail(&head, &items[i].hlink);
    ucs_hlist_add_head(&head, &items[0].hlink);
    ucs_hlist_for_each_safe(item, next, &head, &spare, hlink) {
        digits = 10 * digits + item->digit;
        if (item->digit == 1)
            ucs_hlist_del(&head, &item->hlink);
    }
    ucs_hlist_for_each_extract_if(item, &head, hlink, item->digit < 4)
        digits = 10 * digits + item->digit;
    ucs_hlist_for_each(item, &head, hlink)
        digits = 10 * digits + item->digit;
    EQUAL(digits, 1234234);
    CHECK(ucs_hlist_length(&head) == 1 && ucs_hlist_extract_head(&head) && ucs_hlist_is_empty(&head));
}

UCS_ARRAY_DECLARE_TYPE(numbers_t, uint8_t, int);

CASE(an_array_grows_up_to_what_its_length_can_hold, .bare = true)
{
    numbers_t numbers = UCS_ARRAY_DYNAMIC_INITIALIZER;
    UCS_ARRAY_DEFINE_ONSTACK(numbers_t, fixed, 2);
    int *number, sum = 0;
    capture_t log;
    start_capture(&log, log_descriptor());
    for (int i = 1;; i++)
        *ucs_array_append(&numbers, goto full) = i;
full:
    CHECK(ucs_array_reserve(&fixed, 3) != UCS_OK);
    end_capture(&log);
    CHECK(ucs_array_length(&numbers) == 127 && *ucs_array_last(&numbers) == 127);
    ucs_array_set_length(&numbers, 3);
    ucs_array_resize(&numbers, 5, 100, fail("no room"));
    ucs_array_pop_back(&numbers);
    ucs_array_for_each(number, &numbers)
        sum += *number;
    EQUAL(sum, 106);
    ucs_array_cleanup_dynamic(&numbers);
    *ucs_array_append_fixed(&fixed) = 1;
    EQUAL(ucs_array_available_length(&fixed), 1);
}

KHASH_MAP_INIT_INT64(by_number, unsigned)
KHASH_SET_INIT_STR(words)

CASE(a_hash_table_agrees_with_an_array, .bare = true)
{
    static unsigned model[1000];
    khash_t(by_number) *map = kh_init(by_number);
    khash_t(words) set;
    uint64_t state = 1, key;
    unsigned value, count = 0;
    int outcome;
    for (unsigned step = 1; step < 100000; step++) {
        uint64_t index = next_random(&state) % LENGTH(model);
        khiter_t at = kh_get(by_number, map, index << 32);
        EQUAL(at == kh_end(map) ? 0 : kh_val(map, at), model[index]);
        if (step % 3) {
            at = kh_put(by_number, map, index << 32, &outcome);
            EQUAL(outcome == UCS_KH_PUT_KEY_PRESENT, model[index] != 0);
            kh_val(map, at) = model[index] = step;
        } else {
            kh_del(by_number, map, at);
            model[index] = 0;
        }
    }
    kh_foreach(map, key, value, { CHECK(model[key >> 32] == value); count++; });
    CHECK(count == kh_size(map) && kh_n_buckets(map) <= 4096);
    kh_destroy(by_number, map);

    kh_init_inplace(words, &set);
    kh_put(words, &set, "one", &outcome);
    CHECK(kh_get(words, &set, (char[]){"one"}) != kh_end(&set));
    kh_clear(words, &set);
    CHECK(kh_get(words, &set, "one") == kh_end(&set));
    kh_destroy_inplace(words, &set);
}

typedef struct { int size; } shape_t;
typedef struct { shape_t super; } square_t;
static int shapes;

static UCS_CLASS_INIT_FUNC(shape_t) { (void)_myclass, (void)_init_count, self->size = 0; return shapes++, UCS_OK; }
static UCS_CLASS_CLEANUP_FUNC(shape_t) { (void)self, shapes--; }
UCS_CLASS_DEFINE(shape_t, void);
static UCS_CLASS_DEFINE_NEW_FUNC(shape_t, shape_t);

static UCS_CLASS_INIT_FUNC(square_t, int side, const int *factor)
{
    UCS_CLASS_CALL_SUPER_INIT(shape_t);
    self->super.size = side * *factor;
    return side > 0 ? UCS_OK : UCS_ERR_INVALID_PARAM;
}
static UCS_CLASS_CLEANUP_FUNC(square_t) { (void)self; }
UCS_CLASS_DEFINE(square_t, shape_t);
static UCS_CLASS_DEFINE_NEW_FUNC(square_t, shape_t, int, const int *);
static UCS_CLASS_DEFINE_DELETE_FUNC(square_t, shape_t);

CASE(a_class_gets_functions_that_make_and_delete, .bare = true)
{
    shape_t *plain, *square;
    OK(UCS_CLASS_NEW_FUNC_NAME(shape_t)(&plain));
    STATUS(square_t_new(0, &shapes, &square), UCS_ERR_INVALID_PARAM);
    CHECK(!square && shapes == 1);
    OK(square_t_new(3, &shapes, &square));
    EQUAL(square->size, 6);
    UCS_CLASS_DELETE_FUNC_NAME(square_t)(square);
    UCS_CLASS_DELETE(shape_t, plain);
    EQUAL(shapes, 0);
}

static int by_remainder(const void *one, const void *other, void *divisor)
{
    return *(const int *)one % *(int *)divisor - *(const int *)other % *(int *)divisor;
}

CASE(checksums_sorting_and_distances_are_the_usual_ones, .bare = true)
{
    int numbers[101], divisor = LENGTH(numbers);
    CHECK(ucs_crc16("123456789", 9) == 0x906e && ucs_crc16_string("123456789") == 0x906e);
    EQUAL(ucs_crc32(ucs_crc32(0, "1234", 4), "56789", 5), 0xcbf43926);
    EQUAL(ucs_string_distance("kitten", "sitting"), 3);
    for (int i = 0; i < divisor; i++)
        numbers[i] = 37 * i;
    ucs_qsort_r(numbers, divisor, sizeof *numbers, by_remainder, &divisor);
    for (int i = 0; i < divisor; i++)
        EQUAL(numbers[i] % divisor, i);
}
