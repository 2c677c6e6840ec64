/* Addresses and hellos, byte by byte. */
#include "raw.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

static size_t length_of(const uint8_t *address)
{
    return address[LENGTH_AT] | address[LENGTH_AT + 1] << 8;
}

uint8_t *address_of(ucp_worker_h worker)
{
    static uint8_t copy[4096];
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(worker, &address, &length));
    memcpy(copy, address, length);
    ucp_worker_release_address(worker, address);
    EQUAL(length_of(copy), length);
    return copy;
}

void reseal(uint8_t *address)
{
    size_t end = length_of(address) - 4;
    uint32_t hash = 0x811c9dc5;
    for (size_t i = 0; i < end; i++)
        hash = (hash ^ address[i]) * 0x01000193;
    hash = htole32(hash);
    memcpy(address + end, &hash, sizeof hash);
}

uint16_t port_in(const uint8_t *address)
{
    const uint8_t *section = address + SECTIONS_AT, *end = address + length_of(address) - 4;
    for (; section < end; section += 2 + section[1])
        if (!memcmp(section, "\2\6\177\0\0\1", 6))
            return section[6] | section[7] << 8;
    fail("the worker does not listen on 127.0.0.1");
}

void compose_hello(uint8_t hello[HELLO_LENGTH], const uint8_t *address)
{
    memcpy(hello, "UXRG\0\0a caller", 14);
    hello[4] = address[WIRE_VERSION_AT];
    memcpy(hello + 14, address + ID_AT, 8);
    memcpy(hello + 22, address + SECRET_AT, 16);
}

int connect_raw(uint16_t port, const void *bytes, size_t length)
{
    struct sockaddr_in addr = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!connect(fd, (struct sockaddr *)&addr, sizeof addr));
    EQUAL(send(fd, bytes, length, MSG_NOSIGNAL), length);
    return fd;
}

bool is_hung_up(int socket, size_t *heard)
{
    char bytes[256];
    ssize_t length;
    while ((length = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        *heard += length;
    return length == 0 || errno != EAGAIN;
}

size_t await_hang_up(int socket)
{
    size_t heard = 0;
    while (!is_hung_up(socket, &heard))
        progress();
    close(socket);
    return heard;
}
