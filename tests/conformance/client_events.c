/* A client's own sockets, event sets, async handlers and callback queues, through libucs. */
#include "harness/capture.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <ucs/async/async_fwd.h>
#include <ucs/datastruct/callbackq.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/string.h>

double ucs_get_cpu_clocks_per_sec(void);

static struct sockaddr *parsed(struct sockaddr_storage *storage, const char *text)
{
    memset(storage, 0, sizeof *storage);
    OK(ucs_sock_ipportstr_to_sockaddr(text, 0, storage));
    return (struct sockaddr *)storage;
}

CASE(addresses_are_compared_and_taken_apart, .bare = true)
{
    struct sockaddr_storage room[4];
    struct sockaddr *one = parsed(&room[0], "127.0.0.1:5"), *two = parsed(&room[1], "127.0.1.1:4");
    struct sockaddr *six = parsed(&room[2], "::"), *copy = (struct sockaddr *)&room[3];
    ucs_status_t status;
    char text[64];
    size_t size;
    CHECK(ucs_sockaddr_cmp(one, two, &status) < 0 && status == UCS_OK && ucs_sockaddr_ip_cmp(one, two));
    CHECK(ucs_sockaddr_is_same_subnet(one, two, 23) && !ucs_sockaddr_is_same_subnet(one, two, 24));
    CHECK(ucs_sockaddr_is_inaddr_loopback(one) && ucs_sockaddr_is_inaddr_any(six));
    CHECK(!ucs_sockaddr_is_inaddr_any(one) && !ucs_sockaddr_is_same_subnet(one, six, 0));
    OK(ucs_sockaddr_copy(copy, two));
    OK(ucs_sockaddr_set_inet_addr(copy, ucs_sockaddr_get_inet_addr(one)));
    CHECK(!ucs_sockaddr_ip_cmp(copy, one) && ucs_sockaddr_cmp(one, copy, NULL) > 0);
    OK(ucs_sockaddr_get_ipstr(copy, text, sizeof text));
    SAME_TEXT(text, "127.0.0.1");
    OK(ucs_sockaddr_inet_addr_sizeof(six, &size));
    EQUAL(size, UCS_IPV6_ADDR_LEN);
    SAME_TEXT(ucs_sockaddr_address_family_str(six->sa_family), "IPv6");
}

CASE(the_loopback_interface_is_described, .bare = true)
{
    struct sockaddr_in address, mask;
    struct ifreq request;
    ucs_range_spec_t ports;
    OK(ucs_netif_get_addr("lo", AF_INET, (struct sockaddr *)&address, (struct sockaddr *)&mask));
    CHECK(ntohl(address.sin_addr.s_addr) == INADDR_LOOPBACK && ntohl(mask.sin_addr.s_addr) == 0xff000000);
    CHECK(ucs_netif_is_active("lo", AF_INET) && !ucs_netif_is_active("absent", AF_INET));
    OK(ucs_netif_ioctl("lo", SIOCGIFFLAGS, &request));
    CHECK(ucs_netif_flags_is_active(request.ifr_flags) && ucs_netif_bond_ad_num_ports("lo") == 1);
    OK(ucs_sockaddr_get_ip_local_port_range(&ports));
    CHECK(ports.first && ports.first <= ports.last);
}

CASE(a_connection_is_made_used_and_closed, .bare = true)
{
    struct sockaddr_storage room, peer;
    struct sockaddr *address = parsed(&room, "127.0.0.1");
    socklen_t length = sizeof peer;
    int server, second, client, accepted, buffer;
    char text[64] = "";
    size_t size = 1;
    OK(ucs_socket_server_init(address, sizeof room, ucs_socket_max_conn(), 0, 0, &server));
    STATUS(ucs_socket_accept(server, (struct sockaddr *)&peer, &length, &accepted), UCS_ERR_NO_PROGRESS);
    OK(ucs_socket_getname(server, &room, &length));
    STATUS(ucs_socket_server_init(address, length, 1, 1, 0, &second), UCS_ERR_BUSY);
    OK(ucs_socket_create(AF_INET, SOCK_STREAM, 0, &client));
    OK(ucs_socket_set_buffer_size(client, 16 * KIB, UCS_MEMUNITS_AUTO));
    OK(ucs_socket_getopt(client, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer));
    CHECK(buffer >= 16 << 10 && buffer <= 32 << 10 && !ucs_socket_is_connected(client));
    OK(ucs_socket_connect(client, address));
    WATCH_UNTIL(ucs_socket_accept(server, (struct sockaddr *)&peer, &length, &accepted) == UCS_OK);
    OK(ucs_socket_getpeername(client, &peer, &length));
    CHECK(!ucs_sockaddr_cmp(address, (struct sockaddr *)&peer, NULL));

    STATUS(ucs_socket_recv_nb(accepted, text, MSG_DONTWAIT, &size), UCS_ERR_NO_PROGRESS);
    OK(ucs_socket_send(client, "ab", 2));
    OK(ucs_socket_sendv_nb(client, (struct iovec[]){{"c", 1}, {"de", 2}}, 2, &size));
    EQUAL(size, 3);
    OK(ucs_socket_recv(accepted, text, 5));
    SAME_TEXT(text, "abcde");
    OK(ucs_sockaddr_get_ifname(client, text, sizeof text));
    SAME_TEXT(text, "lo");
    close(client);
    STATUS(ucs_socket_recv(accepted, text, 1), UCS_ERR_NOT_CONNECTED);
}

static void note_events(void *data, ucs_event_set_types_t events, void *sum)
{
    *(int *)sum += *(int *)data * events;
}

CASE(an_event_set_reports_what_is_asked_for, .bare = true)
{
    ucs_sys_event_set_t *set;
    int fd = eventfd(0, 0), one = 1, ten = 10, sum = 0;
    unsigned count = ucs_sys_event_set_max_wait_events;
    OK(ucs_event_set_create(&set));
    OK(ucs_event_set_add(set, fd, UCS_EVENT_SET_EVREAD, &one));
    OK(ucs_event_set_wait(set, &count, 0, note_events, &sum));
    EQUAL(count, 0);
    CHECK(!eventfd_write(fd, 1));
    OK(ucs_event_set_mod(set, fd, UCS_EVENT_SET_EVREAD | UCS_EVENT_SET_EVWRITE, &ten));
    count = 1;
    OK(ucs_event_set_wait(set, &count, -1, note_events, &sum));
    CHECK(count == 1 && sum == 30);
    OK(ucs_event_set_del(set, fd));
    OK(ucs_event_set_wait(set, &count, 0, note_events, &sum));
    EQUAL(count, 0);
    OK(ucs_event_set_fd_get(set, &fd));
    ucs_event_set_cleanup(set);
    EQUAL(fcntl(fd, F_GETFD), -1);
}

static void count_call(int id, ucs_event_set_types_t events, void *calls)
{
    (void)id, (void)events;
    ++*(_Atomic int *)calls;
}

static void remove_itself(int id, ucs_event_set_types_t events, void *calls)
{
    OK(ucs_async_remove_handler(id, 1));
    count_call(id, events, calls);
}

static void dawdle(int id, ucs_event_set_types_t events, void *calls)
{
    count_call(id, events, calls);
    usleep(20000);
    count_call(id, events, calls);
}

CASE(handlers_run_without_a_call_of_the_program, .bare = true)
{
    const ucs_async_mode_t modes[] = {UCS_ASYNC_MODE_THREAD_SPINLOCK, UCS_ASYNC_MODE_THREAD_MUTEX};
    for (size_t i = 0; i < LENGTH(modes); i++) {
        ucs_time_t interval = ucs_get_cpu_clocks_per_sec() / 1000;
        ucs_async_context_t *context;
        _Atomic int reads = 0, halves = 0;
        int fd = eventfd(1, 0), timer;
        OK(ucs_async_context_create(modes[i], &context));
        OK(ucs_async_set_event_handler(modes[i], fd, 0, remove_itself, &reads, context));
        OK(ucs_async_add_timer(modes[i], interval, dawdle, &halves, context, &timer));
        WATCH_UNTIL(halves > 2);
        OK(ucs_async_remove_handler(timer, 1));
        CHECK(halves % 2 == 0 && reads == 0);
        OK(ucs_async_modify_handler(fd, UCS_EVENT_SET_EVREAD));
        WATCH_UNTIL(reads);
        STATUS(ucs_async_remove_handler(fd, 1), UCS_ERR_NO_ELEM);
        /* Upstream needs that callback to have let go of the context before it ends. */
        OK(ucs_async_add_timer(modes[i], interval, count_call, &reads, context, &timer));
        WATCH_UNTIL(reads > 1);
        OK(ucs_async_remove_handler(timer, 1));
        ucs_async_context_destroy(context);
    }
}

CASE(a_polled_handler_runs_only_in_a_poll, .bare = true)
{
    ucs_async_context_t *context;
    _Atomic int calls = 0;
    int fd = eventfd(1, 0);
    capture_t log;
    OK(ucs_async_context_create(UCS_ASYNC_MODE_POLL, &context));
    OK(ucs_async_set_event_handler(UCS_ASYNC_MODE_POLL, fd, UCS_EVENT_SET_EVREAD, count_call, &calls, context));
    start_capture(&log, log_descriptor());
    STATUS(ucs_async_set_event_handler(UCS_ASYNC_MODE_POLL, fd, 0, count_call, NULL, context), UCS_ERR_ALREADY_EXISTS);
    end_capture(&log);
    usleep(10000);
    ucs_async_poll(context);
    OK(ucs_async_remove_handler(fd, 1));
    ucs_async_poll(NULL);
    EQUAL(calls, 1);
    ucs_async_context_destroy(context);
}

CASE(no_handler_runs_from_a_signal, .bare = true, .beyond_upstream = "has that mode")
{
    STATUS(ucs_async_set_event_handler(UCS_ASYNC_MODE_SIGNAL, 0, 0, count_call, NULL, NULL), UCS_ERR_UNSUPPORTED);
}

static unsigned its_value(void *value) { return *(unsigned *)value; }
static int has_argument(const ucs_callbackq_elem_t *element, void *wanted) { return element->arg == wanted; }

CASE(a_queue_calls_until_removal_or_once, .bare = true)
{
    unsigned one = 1, ten = 10, hundred = 100, sum = 0;
    ucs_callbackq_t queue;
    int ids[20];
    OK(ucs_callbackq_init(&queue));
    for (size_t i = 0; i < LENGTH(ids); i++)
        ids[i] = (i % 2 ? ucs_callbackq_add : ucs_callbackq_add_safe)(&queue, its_value, &one);
    ucs_callbackq_dispatch(&queue);
    EQUAL(ucs_callbackq_dispatch(&queue), LENGTH(ids));
    for (size_t i = 0; i < LENGTH(ids); i++)
        CHECK(ucs_callbackq_remove(&queue, ids[i]) == &one);
    ucs_callbackq_add_oneshot(&queue, &one, its_value, &ten);
    ucs_callbackq_add_oneshot(&queue, &one, its_value, &hundred);
    ucs_callbackq_add_oneshot(&queue, &ten, its_value, &hundred);
    ucs_callbackq_remove_oneshot(&queue, &one, has_argument, &hundred);
    for (int i = 0; i < 3; i++)
        sum += ucs_callbackq_dispatch(&queue);
    EQUAL(sum, 110);
    ucs_callbackq_cleanup(&queue);
}
