/** The member `name` of `params` if its `field_mask` has `PREFIX_FLAG`, and else `otherwise`. */
#define UCS_PARAM_VALUE(prefix, params, name, flag, otherwise) \
    (!(UCS_PP_TOKENPASTE3(prefix, _, flag) & (params)->field_mask) ? (otherwise) : (params)->name)
