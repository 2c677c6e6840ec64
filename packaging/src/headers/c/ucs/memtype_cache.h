/** Whether the cache is in use and holds no record. */
static inline int ucs_memtype_cache_is_empty(void)
{
    const ucs_memtype_cache_t *cache = ucs_memtype_cache_global_instance;
    return cache ? !cache->pgtable.num_regions : 0;
}

/** Describes ordinary memory, of unknown extent. */
static inline void ucs_memory_info_set_host(ucs_memory_info_t *info)
{
    const ucs_memory_info_t host = {
        UCS_MEMORY_TYPE_HOST, UCS_SYS_DEVICE_ID_UNKNOWN, NULL, SIZE_MAX, UCS_MEM_FLAG_REGISTRABLE
    };
    *info = host;
}
