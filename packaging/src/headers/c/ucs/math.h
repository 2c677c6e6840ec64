/** Units of memory. */
#define UCS_KBYTE 1024ull
#define UCS_MBYTE (UCS_KBYTE * UCS_KBYTE)
#define UCS_GBYTE (UCS_KBYTE * UCS_MBYTE)
#define UCS_TBYTE (UCS_KBYTE * UCS_GBYTE)
#define UCS_PBYTE (UCS_KBYTE * UCS_TBYTE)

/** The greatest floating-point value that the compiler's options allow. */
#if __FINITE_MATH_ONLY__ + 0
#define UCS_INFINITY __DBL_MAX__
#else
#define UCS_INFINITY INFINITY
#endif

/** The lesser and the greater of two values, each of which is evaluated once. They need GNU C. */
#define ucs_min(one, other) UCXRS_PICK(<, one, other, UCS_PP_APPEND_UNIQUE_ID(ucxrs_pick))
#define ucs_max(one, other) UCXRS_PICK(>, one, other, UCS_PP_APPEND_UNIQUE_ID(ucxrs_pick))
#define UCXRS_PICK(beats, one, other, name) \
    __extension__({ \
        __typeof__(one) UCXRS_JOIN(name, a) = (one); \
        __typeof__(other) UCXRS_JOIN(name, b) = (other); \
        UCXRS_JOIN(name, a) beats UCXRS_JOIN(name, b) ? UCXRS_JOIN(name, a) : UCXRS_JOIN(name, b); \
    })

/** Whether at most one bit is set, and whether exactly one is. */
#define ucs_is_pow2_or_zero(number) (ucs_popcount(number) <= 1)
#define ucs_is_pow2(number) ((number) > 0 && ucs_popcount(number) == 1)

/** -1, 0 or 1. */
#define ucs_signum(number) ((number) > 0 ? 1 : -((number) != 0))

/** A quotient, rounded up. */
#define ucs_div_round_up(number, divisor) ((number) / (divisor) + ((number) % (divisor) > 0))

/** How far apart two values may be and still count as equal. */
static inline double ucs_fp_compare_thresh(double one, double other)
{
    return fabs(one + other) / 1e6;
}

/** -1, 0 or 1, as `one` is less than, nearly equal to or greater than `other`. */
static inline int ucs_fp_compare(double one, double other)
{
    double gap = fabs(one - other);
    return gap < ucs_fp_compare_thresh(one, other) ? 0 : (one > other) - (one < other);
}

/** The logarithm to base 2. */
static inline double ucs_log2(double value)
{
    return log2(value);
}

/** The nearest size, but at most `limit`. */
static inline size_t ucs_double_to_sizet(double value, size_t limit)
{
    value += 0.5;
    return value >= (double)limit ? limit : (size_t)value;
}

/** `to` if `value` has the flag `from`, and else 0. */
#define ucs_convert_flag(value, from, to) ((value) & (from) ? (to) : 0)

/** Non-zero if `value` has any of the listed flags. */
#define ucs_test_flags(value, ...) ((value) & (0 UCS_PP_FOREACH(UCXRS_OR, ~, __VA_ARGS__)))
#define UCXRS_OR(unused, flag) | (flag)

/** Whether `value` has every bit of `mask`. */
#define ucs_test_all_flags(value, mask) (((mask) & (value)) == (mask))

/** Compare sequence numbers that wrap around, by an operator such as `<`. */
#define UCS_CIRCULAR_COMPARE(one, is, other, signed_type) (0 is (signed_type)((other) - (one)))
#define UCS_CIRCULAR_COMPARE8(one, is, other) UCS_CIRCULAR_COMPARE(one, is, other, int8_t)
#define UCS_CIRCULAR_COMPARE16(one, is, other) UCS_CIRCULAR_COMPARE(one, is, other, int16_t)
#define UCS_CIRCULAR_COMPARE32(one, is, other) UCS_CIRCULAR_COMPARE(one, is, other, int32_t)
#define UCS_CIRCULAR_COMPARE64(one, is, other) UCS_CIRCULAR_COMPARE(one, is, other, int64_t)

/** A loop that sets `index` to each set bit of `bits`, from the lowest. */
#define ucs_for_each_bit(index, bits) \
    for ((index) = (__typeof__(index))ucxrs_next_bit((uint64_t)(bits), 0); (index) != 64; \
         (index) = (__typeof__(index))ucxrs_next_bit((uint64_t)(bits), (unsigned)(index) + 1))

/** A loop that sets `part` to each subset of the bits of `mask`, in rising order. */
#define ucs_for_each_submask(part, mask) \
    UCXRS_SUBMASKS(part, mask, UCS_PP_APPEND_UNIQUE_ID(ucxrs_more))
#define UCXRS_SUBMASKS(part, mask, more) \
    for (int more = ((part) = 0, 1); more; more = ((part) = ((part) - (mask)) & (mask)) != 0)
