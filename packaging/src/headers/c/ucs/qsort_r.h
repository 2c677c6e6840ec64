/** Returns less than, equal to or more than 0, as `one` goes before, beside or after `other`. */
typedef int ucs_qsort_r_compare_cb_t(const void *one, const void *other, void *arg);
