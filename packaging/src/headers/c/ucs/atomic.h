/*
 * For N of 8, 16, 32 and 64, on a `volatile uintN_t *`. Each is a full barrier.
 *
 *   ucs_atomic_OPN(place, value)                 for the OPs add, sub, and, or and xor
 *   ucs_atomic_fOPN(place, value)                the same, and returns the old value
 *   ucs_atomic_swapN(place, value)               returns the old value
 *   ucs_atomic_cswapN(place, expected, value)    stores only over `expected`; returns the old value
 *   ucs_atomic_bool_cswapN(place, expected, value)    returns whether it stored
 */

/* The names come with an underscore, since `and`, `or` and `xor` are operators in C++. */
#define UCXRS_ATOMIC_UPDATE(bits, word, plain, fetching) \
    static inline word ucs_atomic##fetching##bits(volatile word *place, word value) \
    { \
        return __atomic_fetch##plain(place, value, __ATOMIC_SEQ_CST); \
    } \
    static inline void ucs_atomic##plain##bits(volatile word *place, word value) \
    { \
        (void)ucs_atomic##fetching##bits(place, value); \
    }

#define UCXRS_ATOMICS(bits, word) \
    UCXRS_ATOMIC_UPDATE(bits, word, _add, _fadd) \
    UCXRS_ATOMIC_UPDATE(bits, word, _sub, _fsub) \
    UCXRS_ATOMIC_UPDATE(bits, word, _and, _fand) \
    UCXRS_ATOMIC_UPDATE(bits, word, _or, _for) \
    UCXRS_ATOMIC_UPDATE(bits, word, _xor, _fxor) \
    static inline word ucs_atomic_swap##bits(volatile word *place, word value) \
    { \
        return __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST); \
    } \
    static inline word ucs_atomic_cswap##bits(volatile word *place, word expected, word value) \
    { \
        __atomic_compare_exchange_n(place, &expected, value, 0, __ATOMIC_SEQ_CST, \
                                    __ATOMIC_SEQ_CST); \
        return expected; \
    } \
    static inline word ucs_atomic_bool_cswap##bits(volatile word *place, word expected, word value) \
    { \
        return ucs_atomic_cswap##bits(place, expected, value) == expected; \
    }

UCXRS_ATOMICS(8, uint8_t)
UCXRS_ATOMICS(16, uint16_t)
UCXRS_ATOMICS(32, uint32_t)
UCXRS_ATOMICS(64, uint64_t)
