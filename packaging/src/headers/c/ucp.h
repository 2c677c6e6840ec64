/*
 * Macros and inline functions.
 */

/** Creates a context: `ucp_init_version` at the API level of these headers. */
static inline ucs_status_t ucp_init(const ucp_params_t *params, const ucp_config_t *config,
                                    ucp_context_h *context_p)
{
    return ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, params, config, context_p);
}

/** The datatype of adjacent elements of `size` bytes each. It needs no `ucp_dt_destroy`. */
#define ucp_dt_make_contig(size) \
    (UCP_DATATYPE_CONTIG + (ucp_datatype_t)(size) * UCS_BIT(UCP_DATATYPE_SHIFT))

/** The datatype of an array of `ucp_dt_iov_t`. The count that goes with it is of pieces. */
#define ucp_dt_make_iov() (UINT64_C(0) + UCP_DATATYPE_IOV)

/** The datatype of a `ucp_dt_local_sgl_t` or a `ucp_dt_remote_sgl_t`. */
#define ucp_dt_make_sgl() (UINT64_C(0) + UCP_DATATYPE_SGL)
