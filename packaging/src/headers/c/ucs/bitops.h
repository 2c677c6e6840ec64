/* A number as 64 bits. A narrower one is not extended by its sign. */
#define UCXRS_BITS_OF(number) ((uint64_t)(number) & (UINT64_MAX >> (64 - 8 * sizeof((number) + 0))))

/** The index of the lowest bit that is set. The number must not be 0. */
static inline unsigned ucs_ffs64(uint64_t number)
{
    return (unsigned)__builtin_ctzll(number);
}

static inline unsigned ucs_ffs32(uint32_t number)
{
    return ucs_ffs64(number);
}

/** The same, and 64 for 0. */
#define ucs_ffs64_safe(number) ucxrs_next_bit((uint64_t)(number), 0)

static inline unsigned ucxrs_next_bit(uint64_t bits, unsigned from)
{
    bits = from < 64 ? bits >> from : 0;
    return bits ? from + ucs_ffs64(bits) : 64;
}

/** The index of the highest bit that is set, or 0. That of a constant is a constant. */
#define ucs_ilog2(number) (63 ^ __builtin_clzll(UCXRS_BITS_OF(number) | 1))
#define ucs_ilog2_or0(number) ucs_ilog2(number)

/** How many bits are set. */
#define ucs_popcount(number) __builtin_popcountll(UCXRS_BITS_OF(number))

/** How many clear bits end, or start, a number that is not 0. It is at least as wide as an `int`. */
#define ucs_count_trailing_zero_bits(number) __builtin_ctzll(number)
#define ucs_count_leading_zero_bits(number) ((int)(8 * sizeof((number) + 0)) - 1 - ucs_ilog2(number))

/** How many bits of `mask` are set below bit `index`. */
static inline unsigned ucs_bitmap2idx(uint64_t mask, unsigned index)
{
    return (unsigned)__builtin_popcountll(mask & UCS_MASK(index));
}

/** The index of the set bit that has `rank` set bits below it. */
static inline unsigned ucs_idx2bitmap(uint64_t mask, int rank)
{
    for (; rank > 0; rank--) {
        mask &= mask - 1;
    }
    return ucxrs_next_bit(mask, 0);
}

/* In a buffer, the highest bit of each byte comes first. */
static inline int ucxrs_buffer_bit(const void *buffer, uint64_t index)
{
    return ((const uint8_t *)buffer)[index / 8] >> (7 - index % 8) & 1;
}

/** How many clear bits end the first `bits` bits of a buffer. */
static inline unsigned ucs_count_ptr_trailing_zero_bits(const void *buffer, uint64_t bits)
{
    unsigned clear = 0;
    while (clear < bits && !ucxrs_buffer_bit(buffer, bits - 1 - clear)) {
        clear++;
    }
    return clear;
}

/** Whether two buffers start with the same `bits` bits. */
static inline int ucs_bitwise_is_equal(const void *one, const void *other, uint64_t bits)
{
    for (; bits % 8; bits--) {
        if (ucxrs_buffer_bit(one, bits - 1) != ucxrs_buffer_bit(other, bits - 1)) {
            return 0;
        }
    }
    return !memcmp(one, other, (size_t)(bits / 8));
}
