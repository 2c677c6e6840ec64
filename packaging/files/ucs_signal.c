/* libucs_signal.so.0: loading it means UCX_HANDLE_ERRORS=bt, unless that variable is set. */
#include <stdlib.h>

/* This file is compiled before the headers are generated. */
typedef struct ucp_config ucp_config_t;
signed char ucp_config_read(const char *prefix, const char *file, ucp_config_t **config);
signed char ucp_config_modify(ucp_config_t *config, const char *name, const char *value);
void ucp_config_release(ucp_config_t *config);

__attribute__((constructor)) static void ask_for_backtraces(void)
{
    ucp_config_t *config;
    if (ucp_config_read(NULL, NULL, &config))
        return;
    if (!getenv("UCX_HANDLE_ERRORS"))
        ucp_config_modify(config, "HANDLE_ERRORS", "bt");
    ucp_config_release(config);
}
