/** The index of the word that holds a CPU. */
#define UCS_CPUELT(cpu) ((size_t)(cpu) / UCS_NCPUBITS)

/** A CPU's bit within its word. */
#define UCS_CPUMASK(cpu) (1UL << ((size_t)(cpu) & (UCS_NCPUBITS - 1)))

/** Empties a set. */
#define UCS_CPU_ZERO(set) ucxrs_cpu_set_clear(set)

/** Adds a CPU to a set, unless its number is out of range. */
#define UCS_CPU_SET(cpu, set) ucxrs_cpu_set_assign((set), (size_t)(cpu), 1)

/** Removes a CPU from a set. */
#define UCS_CPU_CLR(cpu, set) ucxrs_cpu_set_assign((set), (size_t)(cpu), 0)

static inline void ucxrs_cpu_set_clear(ucs_cpu_set_t *set)
{
    const ucs_cpu_set_t empty = {{0}};

    *set = empty;
}

static inline void ucxrs_cpu_set_assign(ucs_cpu_set_t *set, size_t cpu, int member)
{
    if (cpu < UCS_CPU_SETSIZE) {
        ucs_cpu_mask_t *word = &set->ucs_bits[UCS_CPUELT(cpu)];

        *word = member ? *word | UCS_CPUMASK(cpu) : *word & ~UCS_CPUMASK(cpu);
    }
}

/** Whether a CPU is in a set. */
static inline int ucs_cpu_is_set(int cpu, const ucs_cpu_set_t *set)
{
    return (size_t)cpu < UCS_CPU_SETSIZE && (set->ucs_bits[UCS_CPUELT(cpu)] & UCS_CPUMASK(cpu));
}

/** The lowest CPU in a set, or 0 if it is empty. */
static inline int ucs_cpu_set_find_lcs(const ucs_cpu_set_t *set)
{
    int cpu = 0;

    while (cpu < UCS_CPU_SETSIZE && !ucs_cpu_is_set(cpu, set)) {
        cpu++;
    }
    return cpu % UCS_CPU_SETSIZE;
}

/** Whether a set has no CPU. */
static inline int ucs_cpu_set_is_empty(const ucs_cpu_set_t *set)
{
    return !ucs_cpu_is_set(ucs_cpu_set_find_lcs(set), set);
}
