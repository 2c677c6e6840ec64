/* Strict C hides its definition. */
struct ifreq;

/* DECLARATIONS */

/** Room enough for `ucs_sockaddr_str`. */
#define UCS_SOCKADDR_STRING_LEN 60

/** The sizes of a host's address, and of a socket's. */
#define UCS_IPV4_ADDR_LEN sizeof(struct in_addr)
#define UCS_IPV6_ADDR_LEN sizeof(struct in6_addr)
#define UCS_IPV4_SOCKADDR_LEN sizeof(struct sockaddr_in)
#define UCS_IPV6_SOCKADDR_LEN sizeof(struct sockaddr_in6)

/** The fields of a socket address whose family is known. */
#define UCS_SOCKET_INET_ADDR(address) (ucs_const_cast(struct sockaddr_in *, address)->sin_addr)
#define UCS_SOCKET_INET_PORT(address) (ucs_const_cast(struct sockaddr_in *, address)->sin_port)
#define UCS_SOCKET_INET6_ADDR(address) (ucs_const_cast(struct sockaddr_in6 *, address)->sin6_addr)
#define UCS_SOCKET_INET6_PORT(address) (ucs_const_cast(struct sockaddr_in6 *, address)->sin6_port)
