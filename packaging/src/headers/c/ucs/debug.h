/** Under AddressSanitizer, checks that `size` bytes at `pointer` may be touched. */
#ifndef __SANITIZE_ADDRESS__
#define UCS_ASAN_ADDRESS_IS_VALID(pointer, size) ((void)0)
#else
#define UCS_ASAN_ADDRESS_IS_VALID(pointer, size) \
    ucs_debug_asan_validate_address(#pointer, ucs_const_cast(void *, pointer), size)
#endif
