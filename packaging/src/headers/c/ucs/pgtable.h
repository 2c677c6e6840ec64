/** How many regions a table holds. */
static inline unsigned ucs_pgtable_num_regions(const ucs_pgtable_t *table)
{
    return table->num_regions;
}
