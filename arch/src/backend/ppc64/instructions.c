/* The instructions of instructions.rs, for Rust compilers without inline assembly for Power. */

#include <stdint.h>

void ucx_arch_sync(void)
{
    __asm__ volatile("sync" ::: "memory");
}

void ucx_arch_isync(void)
{
    __asm__ volatile("isync" ::: "memory");
}

void ucx_arch_spin_hint(void)
{
    __asm__ volatile("or 1, 1, 1; or 2, 2, 2");
}

void ucx_arch_prefetch(const uint8_t *ptr)
{
    __asm__ volatile("dcbt 0, %0" : : "b"(ptr));
}

void ucx_arch_prefetch_write(const uint8_t *ptr)
{
    __asm__ volatile("dcbtst 0, %0" : : "b"(ptr));
}

void ucx_arch_store_data_block(const uint8_t *byte)
{
    __asm__ volatile("dcbst 0, %0" : : "b"(byte) : "memory");
}

void ucx_arch_invalidate_instruction_block(const uint8_t *byte)
{
    __asm__ volatile("icbi 0, %0" : : "b"(byte) : "memory");
}

uint64_t ucx_arch_time_base(void)
{
    uint64_t count;

    __asm__ volatile("mfspr %0, 268" : "=r"(count));
    return count;
}

uint64_t ucx_arch_processor_version(void)
{
    uint64_t version;

    __asm__ volatile("mfspr %0, 287" : "=r"(version));
    return version;
}
