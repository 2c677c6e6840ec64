/* Speaking to a worker of the test's own without the library, by docs/wire-format.md. */
#ifndef RAW_H
#define RAW_H

#include "faults.h"

/* Places in an address. */
enum { LENGTH_AT = 6, WIRE_VERSION_AT = 8, ID_AT = 10, SECRET_AT = 18, SECTIONS_AT = 50 };
enum { HELLO_LENGTH = 38 };

/* A copy of the worker's address, which lasts until the next call. */
uint8_t *address_of(ucp_worker_h worker);
/* Repairs the checksum of an address that was changed. */
void reseal(uint8_t *address);
/* The worker's port on 127.0.0.1. */
uint16_t port_in(const uint8_t *address);
/* What a client that holds the address would say first. */
void compose_hello(uint8_t hello[HELLO_LENGTH], const uint8_t *address);

/* Connects to a port of 127.0.0.1, and sends some bytes. */
int connect_raw(uint16_t port, const void *bytes, size_t length);
/* Whether the other side has closed. What it sent before is read, and added to `*heard`. */
bool is_hung_up(int socket, size_t *heard);
/* Progresses until it has, closes the socket, and returns how many bytes came. */
size_t await_hang_up(int socket);

#endif
