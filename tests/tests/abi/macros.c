/*
 * What clients expect of the macros and inline functions. The same checks are run on upstream's
 * headers, which shows that the expectations are right.
 */

#undef NDEBUG
#include <assert.h>
#include <string.h>

#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <uct/api/version.h>

#if UCP_API_VERSION != UCP_VERSION(1, 22) || UCT_API != UCT_VERSION(1, 22) || UCS_BIT(4) != 16
#error "the preprocessor cannot compare versions"
#endif

typedef struct {
    int super;
    short items[3];
} sample_t;

static void versions_and_constants(void)
{
    assert(UCP_API_MAJOR == 1 && UCP_API_MINOR == 22 && UCP_API_VERSION == 0x01160000);
    assert(UCT_VERNO_MAJOR == 1 && UCT_VERNO_MINOR == 22 && UCT_API == 0x01160000);
    assert(strncmp(UCT_VERNO_STRING, "1.22.", 5) == 0);
    assert(UCP_ENTITY_NAME_MAX == 32 && UCS_SYS_DEVICE_ID_UNKNOWN == 255);
    assert(UCP_REMOTE_ADDR_INVALID == UINT64_MAX && (ucp_rkey_h)UCP_RKEY_INVALID == NULL);
}

static void statuses(void)
{
    int code;

    for (code = UCS_ERR_LAST; code <= UCS_OK; code++) {
        ucs_status_t status = (ucs_status_t)code;
        ucs_status_ptr_t pointer = UCS_STATUS_PTR(status);

        assert((intptr_t)pointer == code && !UCS_PTR_IS_PTR(pointer));
        assert(UCS_PTR_STATUS(pointer) == status && UCS_PTR_RAW_STATUS(pointer) == status);
        assert(UCS_PTR_IS_ERR(pointer) == (code < 0) && UCS_STATUS_IS_ERR(status) == (code < 0));
        assert(UCS_IS_LINK_ERROR(status) == (-59 <= code && code <= -40));
        assert(UCS_IS_ENDPOINT_ERROR(status) == (-89 <= code && code <= -60));
    }
    for (code = 0; code < 3; code++) {
        const intptr_t addresses[] = {1, INTPTR_MIN, -101};
        void *pointer = (void *)addresses[code];

        assert(UCS_PTR_IS_PTR(pointer) && !UCS_PTR_IS_ERR(pointer));
        assert(UCS_PTR_STATUS(pointer) == UCS_INPROGRESS);
    }
}

static void datatypes(void)
{
    static const ucp_datatype_t constant = ucp_dt_make_contig(2 + 2);

    assert(constant == 32 && ucp_dt_make_contig(1 << 30) == UINT64_C(1) << 33);
    assert(ucp_dt_make_iov() == 2 && sizeof(ucp_dt_make_iov()) == sizeof(ucp_datatype_t));
    assert(ucp_dt_make_sgl() == 4 && sizeof(ucp_dt_make_sgl()) == sizeof(ucp_datatype_t));
}

static void cpu_sets(void)
{
    ucs_cpu_set_t set;
    int cpu = 70;

    memset(&set, 0xff, sizeof(set));
    UCS_CPU_ZERO(&set);
    UCS_CPU_SET(UCS_CPU_SETSIZE, &set);
    assert(ucs_cpu_set_is_empty(&set) && ucs_cpu_set_find_lcs(&set) == 0);

    UCS_CPU_SET(cpu++, &set);
    UCS_CPU_SET(1023, &set);
    assert(cpu == 71 && set.ucs_bits[1] == 64 && UCS_CPUELT(70) == 1 && UCS_CPUMASK(70) == 64);
    assert(ucs_cpu_is_set(70, &set) && !ucs_cpu_is_set(71, &set) && !ucs_cpu_is_set(1024, &set));
    assert(!ucs_cpu_set_is_empty(&set) && ucs_cpu_set_find_lcs(&set) == 70);

    UCS_CPU_CLR(70, &set);
    assert(ucs_cpu_set_find_lcs(&set) == 1023);
}

static void settings_and_memory_types(void)
{
    UCS_CONFIG_STRING_ARRAY_FIELD(devices) list = {NULL, 1, 0};
    ucs_memory_type_t type;
    unsigned seen = 0;
    int code;

    assert(sizeof(list) == sizeof(ucs_config_names_array_t) && !list.devices && list.count == 1);
    for (code = UCS_NO; code <= UCS_AUTO; code++) {
        ucs_ternary_auto_value_t choice = (ucs_ternary_auto_value_t)code;

        assert(ucs_ternary_auto_value_is_yes_or_try(choice) == (code == 1 || code == 2));
        assert(ucs_ternary_auto_value_is_yes_or_no(choice) == (code == 0 || code == 1));
    }
    ucs_memory_type_for_each(type) {
        seen |= 1u << type;
    }
    assert(seen == 0x3ff && UCS_MEMORY_TYPES_CPU_ACCESSIBLE == 0x151);
}

static void small_tools(void)
{
    sample_t sample = {0, {1, 2, 3}};
    const char *text = "text";
    short *item;
    int digits = 0;

    UCS_STATIC_ASSERT(ucs_static_array_size(sample.items) == 3);
    assert(UCS_BIT(63) == UINT64_C(1) << 63 && UCS_BIT_GET(6, 2) == 1 && UCS_BIT_GET(6, 0) == 0);
    assert(UCS_MASK(0) == 0 && UCS_MASK(5) == 31 && UCS_MASK(64) == UINT64_MAX);
    assert(ucs_offsetof(sample_t, items) == 4 && ucs_field_sizeof(sample_t, items) == 6);
    assert(ucs_container_of(&sample.items, sample_t, items) == &sample);
    assert(ucs_derived_of(&sample.super, sample_t) == &sample);
    assert(UCS_PTR_BYTE_OFFSET(sample.items, -4) == &sample);
    assert(UCS_PTR_TYPE_OFFSET(&sample, int) == sample.items);
    assert(UCS_PTR_BYTE_DIFF(sample.items, &sample) == -4);
    assert(ucs_is_unsigned_type(uint8_t) && !ucs_is_unsigned_type(long));
    assert(ucs_const_cast(char *, text) == text);
    assert(ucs_likely(digits == 0) && !ucs_unlikely(digits == 1));

    ucs_swap(&sample.items[0], &sample.items[2]);
    ucs_carray_for_each(item, sample.items, 3) {
        ucs_read_prefetch(item);
        digits = digits * 10 + *item;
    }
    ucs_compiler_fence();
    assert(digits == 321);
}

int main(void)
{
    versions_and_constants();
    statuses();
    datatypes();
    cpu_sets();
    settings_and_memory_types();
    small_tools();
    return 0;
}
