/*
 * The kernels of ucx_transferbench. NVRTC or hipRTC compiles them when a test needs them, with
 * THREADS, UNROLL, WORD (values in a word) and TEMPORAL defined. They include no header, and apart
 * from each vendor's part they are also C, so that the tests can run them on a CPU.
 */

typedef unsigned long long u64;

#define MOST_BUFFERS 8

typedef struct __attribute__((aligned(4 * WORD))) {
    float values[WORD];
} Word;

/* The work of one block. It is one of `members` blocks that stride through the same values. */
typedef struct {
    u64 sources[MOST_BUFFERS], destinations[MOST_BUFFERS];
    u64 source_count, destination_count, values, member, members;
} Part;

/* The argument of every kernel. `parts` and `results` are addresses. */
typedef struct {
    u64 parts, results, repeats, staging_bytes, tile_values;
} Launch;

#if defined(__AMDGCN__) || defined(__CUDA_ARCH__)
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define INLINE static inline __device__
#endif

#if defined(__AMDGCN__)

/* Told where an address points, the compiler need not wait for a store before the next load. */
#define AT(type, address) ((type *)(__attribute__((address_space(1))) type *)(address))

typedef float Vector __attribute__((ext_vector_type(WORD)));

INLINE unsigned thread_number() { return __builtin_amdgcn_workitem_id_x(); }
INLINE unsigned block_number() { return __builtin_amdgcn_workgroup_id_x(); }
INLINE void lower(u64 *least, u64 value) { __atomic_fetch_min(least, value, __ATOMIC_RELAXED); }

INLINE u64 now()
{
#if defined(__HIPCC_RTC__)
    return wall_clock64();
#else
    return __builtin_amdgcn_s_memrealtime();
#endif
}

INLINE void settle()
{
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
    __builtin_amdgcn_s_barrier();
}

INLINE Word load_past_cache(const Word *from)
{
    return __builtin_bit_cast(Word, __builtin_nontemporal_load((const Vector *)from));
}

INLINE void store_past_cache(Word *to, Word word)
{
    __builtin_nontemporal_store(__builtin_bit_cast(Vector, word), (Vector *)to);
}

#elif defined(__CUDA_ARCH__)

#define AT(type, address) ((type *)__cvta_global_to_generic(address))

INLINE unsigned thread_number()
{
    unsigned number;
    asm("mov.u32 %0, %%tid.x;" : "=r"(number));
    return number;
}

INLINE unsigned block_number()
{
    unsigned number;
    asm("mov.u32 %0, %%ctaid.x;" : "=r"(number));
    return number;
}

INLINE void lower(u64 *least, u64 value)
{
    asm volatile("red.min.u64 [%0], %1;" : : "l"(least), "l"(value) : "memory");
}

INLINE u64 now()
{
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) : : "memory");
    return time;
}

INLINE void settle()
{
    asm volatile("membar.sys;" : : : "memory");
    __syncthreads();
}

INLINE Word load_past_cache(const Word *from)
{
    Word word;
    float *v = word.values;
#if WORD == 4
    asm volatile("ld.cs.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(from));
#elif WORD == 2
    asm volatile("ld.cs.v2.f32 {%0, %1}, [%2];" : "=f"(v[0]), "=f"(v[1]) : "l"(from));
#else
    asm volatile("ld.cs.f32 %0, [%1];" : "=f"(v[0]) : "l"(from));
#endif
    return word;
}

INLINE void store_past_cache(Word *to, Word word)
{
    const float *v = word.values;
#if WORD == 4
    asm volatile("st.cs.v4.f32 [%0], {%1, %2, %3, %4};"
                 : : "l"(to), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]) : "memory");
#elif WORD == 2
    asm volatile("st.cs.v2.f32 [%0], {%1, %2};" : : "l"(to), "f"(v[0]), "f"(v[1]) : "memory");
#else
    asm volatile("st.cs.f32 [%0], %1;" : : "l"(to), "f"(v[0]) : "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
#define HAS_MOVER

/* The start of a block's shared memory, as the instructions below address it. */
INLINE unsigned shared_memory()
{
    extern __shared__ __attribute__((aligned(128))) char shared[];
    u64 address;
    asm("cvta.to.shared.u64 %0, %1;" : "=l"(address) : "l"(shared));
    return address;
}

INLINE void open_barrier(unsigned barrier)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "fence.proxy.async;" : : "r"(barrier) : "memory");
}

/* Loads into the stage once the store before the last has left it, and starts to store from it. */
INLINE void relay(u64 to, u64 from, unsigned bytes, unsigned stage, unsigned barrier, unsigned turn)
{
    asm volatile("cp.async.bulk.wait_group.read 1;\n"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];"
                 : : "r"(stage), "l"(from), "r"(bytes), "r"(barrier) : "memory");
    for (unsigned has_arrived = 0; !has_arrived;)
        asm volatile("{ .reg .pred done;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
                     "selp.u32 %0, 1, 0, done; }"
                     : "=r"(has_arrived) : "r"(barrier), "r"(turn) : "memory");
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
                 "cp.async.bulk.commit_group;" : : "l"(to), "r"(stage), "r"(bytes) : "memory");
}

INLINE void finish_relays() { asm volatile("cp.async.bulk.wait_group 0;" : : : "memory"); }

#endif
#endif

/* Every byte of it is 0x4B. */
#define FILL 13323083.0f

INLINE u64 least_of(u64 one, u64 other) { return one < other ? one : other; }

/*
 * One thread's copy of its part. Any store might change the part itself, for all that the compiler
 * knows, so reading that would put further loads between each two of the data.
 */
typedef struct {
    const Part *part;
    u64 first_source, first_destination, source_count, destination_count, values, own, stride;
} Work;

INLINE Work work_of(const Part *part)
{
    Work work = {part, part->sources[0], part->destinations[0], part->source_count,
                 part->destination_count, part->values, part->member * THREADS + thread_number(),
                 part->members * THREADS};
    return work;
}

INLINE u64 source(Work work, u64 nth) { return nth ? work.part->sources[nth] : work.first_source; }

INLINE u64 destination(Work work, u64 nth)
{
    return nth ? work.part->destinations[nth] : work.first_destination;
}

/* The values before the first multiple of `unit` values. All buffers of a part agree on that. */
INLINE u64 head_of(Work work, u64 unit)
{
    u64 start = work.source_count ? work.first_source : work.first_destination;
    return least_of(work.values, (unit - start / 4 % unit) % unit);
}

/* This and the next return what they read if that goes nowhere else. */
INLINE float move_value(Work work, u64 at)
{
    float sum = work.source_count ? AT(const float, work.first_source)[at] : FILL;
    for (u64 nth = 1; nth < work.source_count; nth++)
        sum += AT(const float, source(work, nth))[at];
    for (u64 nth = 0; nth < work.destination_count; nth++)
        AT(float, destination(work, nth))[at] = sum;
    return work.destination_count ? 0 : sum;
}

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < count; index++)

/* `count` words, a stride apart, from the word `at` after `head` values. */
#define DEFINE_MOVE_WORDS(name, count)                                                            \
    INLINE float name(Work work, u64 head, u64 at)                                                \
    {                                                                                             \
        Word sums[count];                                                                         \
        EACH(word, count) EACH(value, WORD) sums[word].values[value] = FILL;                      \
        for (u64 nth = 0; nth < work.source_count; nth++) {                                       \
            const Word *from = AT(const Word, source(work, nth) + 4 * head) + at;                 \
            EACH(word, count) {                                                                   \
                Word read = TEMPORAL & 1 ? load_past_cache(from + word * work.stride)             \
                                         : from[word * work.stride];                              \
                EACH(value, WORD) sums[word].values[value] =                                      \
                    nth ? sums[word].values[value] + read.values[value] : read.values[value];     \
            }                                                                                     \
        }                                                                                         \
        for (u64 nth = 0; nth < work.destination_count; nth++) {                                  \
            Word *to = AT(Word, destination(work, nth) + 4 * head) + at;                          \
            EACH(word, count) {                                                                   \
                if (TEMPORAL & 2)                                                                 \
                    store_past_cache(to + word * work.stride, sums[word]);                        \
                else                                                                              \
                    to[word * work.stride] = sums[word];                                          \
            }                                                                                     \
        }                                                                                         \
        float total = 0;                                                                          \
        if (!work.destination_count) {                                                            \
            EACH(word, count) EACH(value, WORD) total += sums[word].values[value];                \
        }                                                                                         \
        return total;                                                                             \
    }

DEFINE_MOVE_WORDS(move_words, UNROLL)
DEFINE_MOVE_WORDS(move_word, 1)

/* The values before `head` and from `tail`, of which there are fewer than threads. */
INLINE float move_edges(Work work, u64 head, u64 tail)
{
    return (work.own < head ? move_value(work, work.own) : 0) +
           (tail + work.own < work.values ? move_value(work, tail + work.own) : 0);
}

/* Each block has three results: its start, its end, and a place for what it has only read. */
INLINE void report(Launch launch, u64 start, float total)
{
    u64 *results = AT(u64, launch.results) + 3 * block_number();
    /* The compiler cannot know that this hardly ever holds, so the reads stay. */
    if (total == -1.0f)
        results[2] = 1;
    if (thread_number() == 0) {
        results[0] = start;
        results[1] = now();
    }
}

KERNEL void transfer(Launch launch)
{
    const Work work = work_of(AT(const Part, launch.parts) + block_number());
    u64 start = now(), head = head_of(work, WORD), words = (work.values - head) / WORD;
    float total = 0;
    for (u64 repeat = 0; repeat < launch.repeats; repeat++) {
        u64 at = work.own;
        for (; at + (UNROLL - 1) * work.stride < words; at += UNROLL * work.stride)
            total += move_words(work, head, at);
        for (; at < words; at += work.stride)
            total += move_word(work, head, at);
        total += move_edges(work, head, head + words * WORD);
        settle();
    }
    report(launch, start, total);
}

#ifdef HAS_MOVER
/* One thread relays multiples of 16 bytes through two stages in turn. A barrier comes before them. */
KERNEL void mover(Launch launch)
{
    const unsigned barrier = shared_memory(), stages = barrier + 128;
    const Work work = work_of(AT(const Part, launch.parts) + block_number());
    u64 start = now(), head = head_of(work, 4), tail = head + (work.values - head) / 4 * 4;
    unsigned stage_bytes = (launch.staging_bytes - 128) / 2 / 16 * 16, turn = 0;
    if (thread_number() == 0)
        open_barrier(barrier);
    for (u64 repeat = 0; repeat < launch.repeats; repeat++) {
        if (thread_number() == 0) {
            for (u64 at = 4 * head; at < 4 * tail; at += stage_bytes, turn ^= 1)
                relay(work.first_destination + at, work.first_source + at,
                      least_of(stage_bytes, 4 * tail - at), stages + turn * stage_bytes, barrier, turn);
            finish_relays();
        }
        move_edges(work, head, tail);
        settle();
    }
    report(launch, start, 0);
}
#endif

KERNEL void empty(Launch launch) { (void)launch; }

/* Lowers the one result to the first value in which source 0 is not the tile in source 1. */
KERNEL void compare(Launch launch)
{
    const Part *part = AT(const Part, launch.parts);
    const unsigned *actual = AT(const unsigned, part->sources[0]);
    const unsigned *tile = AT(const unsigned, part->sources[1]);
    u64 at = (u64)block_number() * THREADS + thread_number();
    while (at < part->values && actual[at] == tile[at % launch.tile_values])
        at += part->members * THREADS;
    if (at < part->values)
        lower(AT(u64, launch.results), at);
}
