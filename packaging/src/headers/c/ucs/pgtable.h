/** How many regions a table holds. */
static inline unsigned ucs_pgtable_num_regions(const ucs_pgtable_t *table)
{
    return table->num_regions;
}

/** The highest address. */
#define UCS_PGT_ADDR_MAX (~(ucs_pgt_addr_t)0)

/** The alignment that a record of a region needs. */
#define UCS_PGT_ENTRY_MIN_ALIGN 4

/** For `printf`: a region. */
#define UCS_PGT_REGION_FMT "%p [0x%lx..0x%lx]"
#define UCS_PGT_REGION_ARG(region) (const void *)(region), (region)->start, (region)->end
