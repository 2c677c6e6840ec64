/** The most devices that can be numbered. */
#define UCS_SYS_DEVICE_ID_MAX 255

/** Room enough for `ucs_topo_sys_device_bdf_name`. */
#define UCS_SYS_BDF_NAME_MAX 16
