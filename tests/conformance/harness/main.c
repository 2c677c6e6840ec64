/* Chooses cases, starts their ranks and reports how they ended. It never calls the library. */
#include "internal.h"

#include <errno.h>
#include <getopt.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

static const char usage[] =
    "usage: conformance [OPTION]... TOPIC[.CASE]...\n"
    "  --transport self|posix|tcp  what must carry the bytes; set UCX_TLS to match\n"
    "  --transport sysv|cma        the same, for the topics of UCT only\n"
    "  --transport rc_verbs|ud_verbs|srd  the same, on a host with RDMA\n"
    "  --transport cuda_copy|cuda_ipc|rocm_copy|rocm_ipc  the same for UCT, with GPUs\n"
    "  --short, --long             the quick and the exhaustive form\n"
    "  --upstream                  leave out what only ucx-rs promises\n"
    "  --locked                    use multi-threaded workers\n"
    "  --unprivileged              if started by root, run the ranks as the user nobody\n"
    "  --rank 0|1 --socket PATH    be one rank, and meet the other at this Unix socket\n"
    "  --rank 0|1 --meet [HOST:]PORT  the same over TCP; the one with no HOST listens\n"
    "  --server ADDRESS            the IP address of rank 1, for listeners; by default 127.0.0.1\n"
    "  --lanes N                   how many links the topic `stripes` must use; by default 1\n"
    "  --list                      print every case\n";

struct options options = {
    .transport = "posix",
    .server = "127.0.0.1",
    .lanes = 1,
    .form = NORMAL_FORM,
};
const test_case_t *current_case;

static test_case_t *cases, **last_case = &cases;
static int only_rank = -1;
static const char *tcp_place;
static struct sockaddr_un meeting_place = {.sun_family = AF_UNIX};

void register_case(test_case_t *test)
{
    if (!test->ranks)
        test->ranks = test->bare ? 1 : 2;
    *last_case = test;
    last_case = &test->next;
}

static const char *full_name(const test_case_t *test)
{
    static char name[128];
    const char *file = basename(test->file);
    snprintf(name, sizeof name, "%.*s.%s", (int)strcspn(file, "."), file, test->name);
    return name;
}

static bool is_selected(const test_case_t *test, const char *selector)
{
    const char *name = full_name(test);
    size_t length = strlen(selector);
    return !strncmp(name, selector, length) && (name[length] == '.' || !name[length]);
}

static pid_t fork_rank(int rank)
{
    pid_t child = fork();
    if (child < 0)
        fail("fork: %s", strerror(errno));
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        set_time_limit(options.form == LONG_FORM ? 1800 : 90);
        me.rank = rank;
        me.ranks = current_case->ranks;
        /* The simulated fabric puts ranks on its hosts by this. */
        char number[12];
        sprintf(number, "%d", rank);
        setenv("UCXRS_TEST_RANK", number, true);
        if (!current_case->needs_root)
            give_up_root();
    }
    return child;
}

/* Waits for the ranks; when one fails, ends the others. Unused entries are zero. */
static bool all_succeed(pid_t children[MAX_RANKS])
{
    bool passed = true;
    int status;
    for (pid_t child; (child = wait(&status)) > 0;) {
        int rank = 0;
        while (children[rank] != child)
            rank++;
        children[rank] = 0;
        bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (!passed || (rank == 1 && current_case->rank_1_dies ? killed : status == 0))
            continue;
        passed = false;
        if (WIFSIGNALED(status))
            fprintf(stderr, "%s, rank %d: %s\n", current_case->name, rank,
                    strsignal(WTERMSIG(status)));
        for (int other = 0; other < MAX_RANKS; other++)
            if (children[other])
                kill(children[other], SIGKILL);
    }
    return passed;
}

static bool run_all_ranks(void)
{
    int ranks = current_case->ranks, sockets[MAX_RANKS][2];
    for (int peer = 1; peer < ranks; peer++)
        if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets[peer]))
            fail("socketpair: %s", strerror(errno));

    pid_t children[MAX_RANKS] = {0};
    bool coroutines = loopback() && ranks == 2;
    for (int rank = 0; rank < (coroutines ? 1 : ranks); rank++) {
        if ((children[rank] = fork_rank(rank)))
            continue;
        if (coroutines) {
            run_loopback(sockets[1]);
            exit(0);
        }
        /* A rank's exit shows as the end of its socket only if nobody else holds that. */
        for (int peer = 1; peer < ranks; peer++) {
            if (rank == 0)
                me.control[peer] = dup(sockets[peer][0]);
            if (rank == peer)
                me.control[0] = dup(sockets[peer][1]);
            close(sockets[peer][0]);
            close(sockets[peer][1]);
        }
        run_rank();
        exit(0);
    }
    for (int peer = 1; peer < ranks; peer++) {
        close(sockets[peer][0]);
        close(sockets[peer][1]);
    }
    return all_succeed(children);
}

/* Rank 0 listens and rank 1 connects, anew for each case. */
static int meet_other_program(void)
{
    static int listener = -1;
    const struct sockaddr *address = (const struct sockaddr *)&meeting_place;
    if (only_rank == 0) {
        if (listener < 0 && ((listener = socket(AF_UNIX, SOCK_SEQPACKET, 0)) < 0 ||
                             bind(listener, address, sizeof meeting_place) || listen(listener, 1)))
            fail("cannot listen at %s: %s", meeting_place.sun_path, strerror(errno));
        return accept(listener, NULL, NULL);
    }
    int control = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    for (double start = now(); connect(control, address, sizeof meeting_place); usleep(10000))
        if (now() - start > 30)
            fail("rank 0 is not at %s: %s", meeting_place.sun_path, strerror(errno));
    return control;
}

static bool run_one_rank(void)
{
    int control = tcp_place ? meet_over_tcp(tcp_place) : meet_other_program();
    pid_t children[MAX_RANKS] = {0};
    if (!(children[only_rank] = fork_rank(only_rank))) {
        me.control[PEER] = control;
        run_rank();
        exit(0);
    }
    close(control);
    return all_succeed(children);
}

/* Beside UD it does so only if UCX_TLS allows RC too. */
static bool hca_reads(void)
{
    if (!strcmp(options.transport, "ud_verbs"))
        return strncmp(getenv("UCX_TLS") ?: "", "ud", 2);
    return !strcmp(options.transport, "rc_verbs") || !strcmp(options.transport, "srd");
}

static bool run_case(const test_case_t *test)
{
    current_case = test;
    if (loopback() && (test->needs_processes || test->ranks > 2))
        return true;
    if (only_rank >= 0 && test->ranks != 2) {
        printf("skip %s: it needs %d ranks\n", full_name(test), test->ranks);
        return true;
    }
    if (test->needs_owner && hca_reads()) {
        printf("skip %s: an HCA does not wait for the memory's owner\n", full_name(test));
        return true;
    }
    if (options.upstream && test->beyond_upstream) {
        printf("skip %s: upstream %s\n", full_name(test), test->beyond_upstream);
        return true;
    }
    if (options.upstream && test->handle_errors && loopback()) {
        printf("skip %s: upstream handles no errors over self\n", full_name(test));
        return true;
    }
    double start = now();
    bool passed = only_rank < 0 ? run_all_ranks() : run_one_rank();
    printf("%s %s (%.2f s)\n", passed ? "pass" : "FAIL", full_name(test), now() - start);
    return passed;
}

/* Emulators and some containers lack the system call, and Yama can forbid it outright. */
bool single_copy_is_possible(void)
{
    int scope = 0, copy;
    FILE *yama = fopen("/proc/sys/kernel/yama/ptrace_scope", "r");
    if (yama) {
        scope = fgetc(yama) - '0';
        fclose(yama);
    }
    struct iovec to = {&copy, sizeof copy}, from = {&scope, sizeof scope};
    return scope < 2 && process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0;
}

static _Noreturn void refuse(const char *problem)
{
    fprintf(stderr, "%s\n%s", problem, usage);
    exit(2);
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"transport", required_argument, NULL, 't'}, {"short", no_argument, NULL, 's'},
        {"long", no_argument, NULL, 'l'},            {"upstream", no_argument, NULL, 'u'},
        {"rank", required_argument, NULL, 'r'},      {"socket", required_argument, NULL, 'S'},
        {"list", no_argument, NULL, 'L'},            {"server", required_argument, NULL, 'a'},
        {"lanes", required_argument, NULL, 'n'},     {"locked", no_argument, NULL, 'm'},
        {"unprivileged", no_argument, NULL, 'U'},    {"meet", required_argument, NULL, 'M'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 't':
            if (strcmp(optarg, "self") && strcmp(optarg, "posix") && strcmp(optarg, "tcp") &&
                strcmp(optarg, "sysv") && strcmp(optarg, "cma") &&
                strncmp(optarg, "cuda_", 5) && strncmp(optarg, "rocm_", 5) &&
                strcmp(optarg, "rc_verbs") && strcmp(optarg, "ud_verbs") && strcmp(optarg, "srd"))
                refuse("no such transport");
            options.transport = optarg;
            break;
        case 's':
            options.form = SHORT_FORM;
            break;
        case 'l':
            options.form = LONG_FORM;
            break;
        case 'u':
            options.upstream = true;
            break;
        case 'm':
            options.locked = true;
            break;
        case 'U':
            options.unprivileged = true;
            break;
        case 'r':
            if (strcmp(optarg, "0") && strcmp(optarg, "1"))
                refuse("the rank is 0 or 1");
            only_rank = atoi(optarg);
            break;
        case 'S':
            if (strlen(optarg) >= sizeof meeting_place.sun_path)
                refuse("the socket's path is too long");
            strcpy(meeting_place.sun_path, optarg);
            break;
        case 'M':
            tcp_place = optarg;
            break;
        case 'a':
            options.server = optarg;
            break;
        case 'n':
            if (atoi(optarg) < 1)
                refuse("there is at least one lane");
            options.lanes = atoi(optarg);
            break;
        case 'L':
            for (const test_case_t *test = cases; test; test = test->next)
                puts(full_name(test));
            exit(0);
        default:
            refuse("wrong option");
        }
    }
    if ((only_rank >= 0) != (meeting_place.sun_path[0] || tcp_place) ||
        (only_rank >= 0 && loopback()))
        refuse("--rank goes with --socket or --meet, and not with the self transport");
    if (optind == argc)
        refuse("name a topic");
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    parse_options(argc, argv);
    /* Stay off real interfaces unless told otherwise. */
    setenv("UCX_NET_DEVICES", "lo", false);
#ifdef __GLIBC__
    /* Reuse large buffers: faulting in new ones would take most of the time. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
    if (!single_copy_is_possible())
        puts("no single copy here");

    bool passed = true;
    for (int i = optind; i < argc; i++) {
        bool found = false;
        for (const test_case_t *test = cases; test; test = test->next) {
            if (is_selected(test, argv[i])) {
                found = true;
                passed &= run_case(test);
            }
        }
        if (!found)
            refuse("no such topic or case; see --list");
    }
    if (only_rank == 0)
        unlink(meeting_place.sun_path);
    return !passed;
}
