/** Room enough for `ucs_sockaddr_str`. */
#define UCS_SOCKADDR_STRING_LEN 60
