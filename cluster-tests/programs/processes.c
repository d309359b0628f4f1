/* Spawn, ports, names, join and disconnect. A child is this program, with its role as its arguments. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <unistd.h>

#include "refused.h"

#define ARGS(...) ((char *[]){"child", __VA_ARGS__, NULL})
#define ODD_ARGUMENT "it's $HOME -n \"x\""

static char self[PATH_MAX], letter[100000];

static MPI_Comm spawn(char **args, int ranks, MPI_Info info, MPI_Comm parents) {
    MPI_Comm children;
    int codes[8], count;
    MPI_Comm_size(parents, &count);
    CHECK_EQ(MPI_Comm_spawn(self, args, ranks, info, count - 1, parents, &children, codes), MPI_SUCCESS);
    MPI_Comm_remote_size(children, &count);
    CHECK(count == ranks && codes[ranks - 1] == MPI_SUCCESS);
    return children;
}

static int attribute(int key) {
    int *value, has = 0;
    MPI_Comm_get_attr(WORLD, key, &value, &has);
    CHECK(has);
    return *value;
}

/* All processes of both sides trade long messages and make a merged communicator, and then disconnect. */
static void work_together(MPI_Comm both, int is_high) {
    enum { BYTES = 100000 };
    int mine, others, all, place, sum;
    MPI_Comm merged;
    MPI_Comm_rank(both, &mine), MPI_Comm_remote_size(both, &others);
    char *out = blank(others * BYTES), *in = blank(others * BYTES);
    for (int to = 0; to < others; to++) fill(out + to * BYTES, BYTES, 100 * mine + to);
    MPI_Alltoall(out, BYTES, MPI_BYTE, in, BYTES, MPI_BYTE, both);
    for (int from = 0; from < others; from++) CHECK(holds(in + from * BYTES, BYTES, 100 * from + mine));
    free(out), free(in);

    MPI_Intercomm_merge(both, is_high, &merged);
    MPI_Group group;
    MPI_Comm_group(merged, &group), MPI_Comm_free(&merged);
    MPI_Comm_create_from_group(group, "two jobs", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &merged);
    MPI_Group_free(&group);
    MPI_Comm_rank(merged, &place), MPI_Comm_size(merged, &all);
    CHECK_EQ(place, mine + (is_high ? others : 0));
    MPI_Allreduce(&place, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK_EQ(sum, all * (all - 1) / 2);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&both);
    CHECK(both == MPI_COMM_NULL);
}

static void parents_and_children_work_together(void) {
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL && attribute(MPI_APPNUM) == 0 && attribute(MPI_UNIVERSE_SIZE) >= size);
    work_together(spawn(ARGS("work", ODD_ARGUMENT), 3, MPI_INFO_NULL, WORLD), 0);
}

static void several_programs_have_their_own_numbers_directories_and_paths(void) {
    char folder[PATH_MAX], *name = strrchr(strcpy(folder, self), '/');
    *name++ = 0;
    MPI_Info infos[2];
    MPI_Info_create(&infos[0]), MPI_Info_create(&infos[1]);
    MPI_Info_set(infos[0], "wdir", "/usr"), MPI_Info_set(infos[1], "wdir", "/"), MPI_Info_set(infos[1], "path", folder);
    char *commands[] = {self, name}, **args[] = {ARGS("tell", "/usr"), ARGS("tell", "/")};
    MPI_Comm children;
    int numbers[3], codes[3];
    MPI_Comm_spawn_multiple(2, commands, args, (int[]){1, 2}, infos, 0, WORLD, &children, codes);
    MPI_Allgather(NULL, 0, MPI_INT, numbers, 1, MPI_INT, children);
    CHECK(numbers[0] == 0 && numbers[1] == 1 && numbers[2] == 1 && codes[2] == MPI_SUCCESS);
    MPI_Comm_disconnect(&children);
    MPI_Info_free(&infos[0]), MPI_Info_free(&infos[1]);
}

/* A first try, in which a follower in one group passes a bad leader. */
static void join_fails_in_both_groups(MPI_Comm local, int leader, MPI_Comm peer) {
    MPI_Comm both;
    int class;
    MPI_Comm_set_errhandler(local, MPI_ERRORS_RETURN);
    MPI_Error_class(MPI_Intercomm_create(local, leader, peer, 0, 5, &both), &class);
    CHECK_EQ(class, MPI_ERR_RANK);
    MPI_Comm_set_errhandler(local, MPI_ERRORS_ARE_FATAL);
}

/* The children of the second spawn are not connected to those of the first, until MPI_Intercomm_create joins them to
 * a group that contains the first. */
static void children_of_two_spawns_are_joined_through_their_parents(void) {
    MPI_Comm elder = spawn(ARGS("elder"), 2, MPI_INFO_NULL, WORLD), family, all;
    MPI_Comm younger = spawn(ARGS("younger"), 2, MPI_INFO_NULL, WORLD);
    MPI_Intercomm_merge(elder, 0, &family);
    join_fails_in_both_groups(family, 0, younger);
    MPI_Intercomm_create(family, 0, younger, 0, 5, &all);
    work_together(all, 0);
    MPI_Comm_free(&family), MPI_Comm_disconnect(&elder), MPI_Comm_disconnect(&younger);
}

static void duplicate_outlives_a_disconnect_and_finalize_ends_the_rest(void) {
    MPI_Comm children = spawn(ARGS("stay"), 1, MPI_INFO_NULL, WORLD), copy;
    MPI_Comm_dup(children, &copy);
    MPI_Comm_disconnect(&children);
    MPI_Barrier(copy);
}

static void child_finds_a_published_port_again_and_again(void) {
    char port[MPI_MAX_PORT_NAME] = "", found[MPI_MAX_PORT_NAME];
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("a/b c", MPI_INFO_NULL, port);
    MPI_Comm children = spawn(ARGS("client"), 2, MPI_INFO_NULL, WORLD), client;
    MPI_Comm_disconnect(&children);
    for (int visit = 0; visit < 3; visit++) {
        MPI_Comm_accept(rank == 0 ? port : NULL, MPI_INFO_NULL, 0, WORLD, &client);
        work_together(client, 0);
    }
    if (rank > 0) return;
    MPI_Unpublish_name("a/b c", MPI_INFO_NULL, port), MPI_Close_port(port);
    errors_return();
    REFUSED(MPI_ERR_NAME, "a/b c", MPI_Lookup_name("a/b c", MPI_INFO_NULL, found));
}

static void halves_of_one_job_connect(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm half, both;
    if (size == 1) return;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, WORLD);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    (rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &both);
    work_together(both, rank % 2);
    MPI_Comm_free(&half);
    if (rank == 0) MPI_Close_port(port);
}

/* After MPI_Comm_join, the program must be able to use the socket again. */
static void join_over(int socket, int is_high) {
    MPI_Comm both;
    char byte = 0;
    MPI_Comm_join(socket, &both);
    CHECK(write(socket, "!", 1) == 1 && read(socket, &byte, 1) == 1 && byte == '!');
    work_together(both, is_high);
    close(socket);
}

static void socket_joins_two_processes(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1) && !getsockname(listener, (void *)&address, &length));
    MPI_Comm child = spawn(ARGS("join"), 1, MPI_INFO_NULL, MPI_COMM_SELF);
    MPI_Send(&address, sizeof address, MPI_BYTE, 0, 0, child);
    MPI_Comm_disconnect(&child);
    join_over(accept(listener, NULL, NULL), 0);
    close(listener);
}

static void mistakes_fail_on_every_rank_and_change_nothing(void) {
    char port[MPI_MAX_PORT_NAME], found[MPI_MAX_PORT_NAME];
    MPI_Comm comm = WORLD, world = WORLD;
    MPI_Info info;
    int codes[2] = {MPI_SUCCESS, MPI_SUCCESS};
    errors_return();
    REFUSED(MPI_ERR_SPAWN, "no-such", MPI_Comm_spawn("no-such", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &comm, codes));
    CHECK(comm == MPI_COMM_NULL && (rank > 0 || class_of(codes[1]) == MPI_ERR_SPAWN));
    REFUSED(MPI_ERR_SPAWN, "without MPI_Init", MPI_Comm_spawn("true", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &comm, codes));
    REFUSED(MPI_ERR_SPAWN, "code 1", MPI_Comm_spawn("false", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, WORLD, &comm, codes));
    REFUSED(MPI_ERR_ARG, "maxprocs is -1", MPI_Comm_spawn(self, MPI_ARGV_NULL, -1, MPI_INFO_NULL, 0, WORLD, &comm, codes));
    REFUSED(MPI_ERR_ROOT, "99", MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 99, WORLD, &comm, codes));
    MPI_Info_create(&info), MPI_Info_set(info, "wdir", "/no/such"), MPI_Info_set(info, "timeout", "0.05");
    REFUSED(MPI_ERR_SPAWN, "/no/such", MPI_Comm_spawn(self, MPI_ARGV_NULL, 1, info, 0, WORLD, &comm, codes));

    MPI_Open_port(MPI_INFO_NULL, port);
    REFUSED(MPI_ERR_PORT, "in time", MPI_Comm_connect(port, info, 0, WORLD, &comm));
    MPI_Close_port(port), MPI_Info_free(&info);
    REFUSED(MPI_ERR_PORT, "closed", MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &comm));
    REFUSED(MPI_ERR_PORT, "not a port that", MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &comm));
    REFUSED(MPI_ERR_PORT, "not a port that", MPI_Close_port(port));
    REFUSED(MPI_ERR_PORT, "nonsense", MPI_Comm_connect("nonsense", MPI_INFO_NULL, 0, WORLD, &comm));
    REFUSED(MPI_ERR_NAME, "nobody", MPI_Lookup_name("nobody", MPI_INFO_NULL, found));
    REFUSED(MPI_ERR_SERVICE, "nobody", MPI_Unpublish_name("nobody", MPI_INFO_NULL, port));
    REFUSED(MPI_ERR_ARG, "fd is -1", MPI_Comm_join(-1, &comm));
    REFUSED(MPI_ERR_COMM, "MPI_COMM_WORLD", MPI_Comm_disconnect(&world));
    parents_and_children_work_together();
}

static int entries_in(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void await_at_most(long entries, const char *path) {
    for (int tries = 0; tries < 1000 && entries_in(path) > entries; tries++) usleep(10000);
}

/* Once the threads that manage the children have ended, so have the children. Only then does the thread
 * that watches them close its descriptors. */
static void measure(long held[4], int threads, long descriptors) {
    await_at_most(threads, "/proc/self/task"), await_at_most(descriptors, "/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[PATH_MAX + 100];
    for (held[0] = 0; fgets(line, sizeof line, maps);) held[0] += strstr(line, "memfd:weft") != NULL;
    fclose(maps);
    held[1] = entries_in("/proc/self/fd"), held[2] = entries_in("/proc/self/task"), held[3] = mallinfo2().uordblks;
}

static void cycle(int rounds, MPI_Comm parents) {
    for (int round = 0; round < rounds; round++) {
        MPI_Comm child = spawn(ARGS("brief"), 1, MPI_INFO_NULL, parents);
        MPI_Barrier(child);
        if (parents == MPI_COMM_SELF || rank == 0) MPI_Recv(letter, sizeof letter, MPI_BYTE, 0, 0, child, MPI_STATUS_IGNORE);
        MPI_Comm_disconnect(&child);
    }
}

static void two_hundred_cycles_leak_nothing(void) {
    long before[4], after[4];
    int threads = entries_in("/proc/self/task");
    cycle(10, WORLD), measure(before, threads, LONG_MAX);
    cycle(200, WORLD), measure(after, threads, before[1]);
    CHECK_EQ(after[0], before[0]);
    CHECK(after[1] <= before[1]); /* The first count may still have the last child's descriptor. */
    CHECK_EQ(after[2], before[2]);
    CHECK(after[3] < before[3] + 200 * 100);
}

static void every_rank_spawns_a_hundred_times(void) { cycle(100, MPI_COMM_SELF), cycle(100, WORLD); }

static void child_fails_while_connected(void) { MPI_Barrier(spawn(ARGS("fail"), 2, MPI_INFO_NULL, WORLD)); }

/* Closes all files, as an exit would. Each descriptor is replaced by /dev/null, since weft's own thread may be using
 * it. */
static void let_all_files_go(void) {
    int nothing = open("/dev/null", O_RDWR);
    for (int file = 3; file < 4096; file++)
        if (fcntl(file, F_GETFD) >= 0) dup2(nothing, file);
}

static void parents_find_their_child_dead_before_it_is_reaped(void) {
    MPI_Comm children = spawn(ARGS("fade"), 2, MPI_INFO_NULL, WORLD);
    usleep(100000);
    MPI_Ssend(NULL, 0, MPI_BYTE, 1, 0, children);
}

static void child_fails_after_its_parents_have_finalized(void) {
    MPI_Comm child = spawn(ARGS("late"), 1, MPI_INFO_NULL, WORLD);
    MPI_Comm_disconnect(&child);
}

static void parent_leaves(void) { spawn(ARGS("brief"), 1, MPI_INFO_NULL, WORLD), exit(0); }

static void children_run_on_the_named_hosts(void) {
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "host", "node2:2,node1");
    for (int round = 0; round < 3; round++) work_together(spawn(ARGS("abroad"), 3, info, WORLD), 0);
    errors_return();
    MPI_Comm comm;
    REFUSED(MPI_ERR_SPAWN, "", MPI_Comm_spawn("no-such", MPI_ARGV_NULL, 3, info, 0, WORLD, &comm, MPI_ERRCODES_IGNORE));
    MPI_Info_free(&info);
}

static void visit(const char *service, int times) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    MPI_Lookup_name(service, MPI_INFO_NULL, port);
    while (times--) MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &server), work_together(server, 1);
}

/* Prints a line once the name is published. With `dies` it then dies, and leaves the name behind. */
static void serve_once(int dies) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("shop", MPI_INFO_NULL, port), puts("open"), fflush(stdout);
    if (dies) _exit(0);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client);
    work_together(client, 0);
}

static void server(void) { serve_once(0); }
static void dying_server(void) { serve_once(1); }
static void client(void) { visit("shop", 1); }

static void own_name_hides_the_servers(void) {
    char found[MPI_MAX_PORT_NAME];
    MPI_Publish_name("shop", MPI_INFO_NULL, "ours");
    MPI_Lookup_name("shop", MPI_INFO_NULL, found);
    CHECK(strcmp(found, "ours") == 0);
}

static void play(const char *role, const char *argument) {
    MPI_Comm parent, other, family;
    char text[PATH_MAX];
    int length;
    MPI_Comm_get_parent(&parent);
    MPI_Comm_get_name(parent, text, &length);
    CHECK(strcmp(text, "MPI_COMM_PARENT") == 0);
#define IS(name) (strcmp(role, name) == 0)
    if (IS("work") || IS("abroad")) {
        gethostname(text, sizeof text);
        CHECK(IS("work") ? !strcmp(argument, ODD_ARGUMENT) : !strcmp(text, rank < 2 ? "node2" : "node1"));
        work_together(parent, 1);
        MPI_Comm_get_parent(&parent);
        CHECK(parent == MPI_COMM_NULL);
        return;
    } else if (IS("tell")) {
        CHECK(strcmp(getcwd(text, sizeof text), argument) == 0);
        MPI_Allgather(&(int){attribute(MPI_APPNUM)}, 1, MPI_INT, NULL, 0, MPI_INT, parent);
    } else if (IS("elder")) {
        MPI_Intercomm_merge(parent, 1, &family);
        join_fails_in_both_groups(family, 0, MPI_COMM_NULL);
        MPI_Intercomm_create(family, 0, MPI_COMM_NULL, 0, 5, &other);
        work_together(other, 0), MPI_Comm_free(&family);
    } else if (IS("younger")) {
        join_fails_in_both_groups(WORLD, rank == 1 ? 977 : 0, parent);
        MPI_Intercomm_create(WORLD, 0, parent, 0, 5, &other);
        work_together(other, 1);
    } else if (IS("stay")) {
        MPI_Comm_dup(parent, &other);
    } else if (IS("brief")) {
        /* The send may still be under way at the disconnect. */
        MPI_Request sending;
        MPI_Barrier(parent);
        MPI_Isend(letter, sizeof letter, MPI_BYTE, 0, 0, parent, &sending), MPI_Request_free(&sending);
    } else if (IS("fail") || IS("fade")) {
        if (rank == 1 && IS("fade")) let_all_files_go(), usleep(400000);
        if (rank == 1) exit(7);
        MPI_Barrier(parent);
    }
    struct sockaddr_in address;
    if (IS("join")) MPI_Recv(&address, sizeof address, MPI_BYTE, 0, 0, parent, MPI_STATUS_IGNORE);
    MPI_Comm_disconnect(&parent);

    if (IS("stay")) MPI_Barrier(other);
    if (IS("client")) visit("a/b c", 3);
    if (IS("late")) sleep(2), puts("the child's last words"), exit(9);
    if (IS("join")) {
        int line = socket(AF_INET, SOCK_STREAM, 0);
        CHECK_EQ(connect(line, (void *)&address, sizeof address), 0);
        join_over(line, 1);
    }
}

int main(int argc, char **argv) {
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    if (argc > 2 && strcmp(argv[1], "child") == 0) {
        MPI_Init(&argc, &argv);
        find_place();
        play(current_case = argv[2], argv[3]);
        return MPI_Finalize();
    }
    const struct test_case cases[] = {
        CASE(parents_and_children_work_together),
        CASE(several_programs_have_their_own_numbers_directories_and_paths),
        CASE(children_of_two_spawns_are_joined_through_their_parents),
        CASE(duplicate_outlives_a_disconnect_and_finalize_ends_the_rest),
        CASE(child_finds_a_published_port_again_and_again),
        CASE(halves_of_one_job_connect),
        CASE(socket_joins_two_processes),
        CASE(mistakes_fail_on_every_rank_and_change_nothing),
        /* The cases below run only when they are named on the command line. */
        CASE(two_hundred_cycles_leak_nothing),
        CASE(every_rank_spawns_a_hundred_times),
        CASE(child_fails_while_connected),
        CASE(parents_find_their_child_dead_before_it_is_reaped),
        CASE(child_fails_after_its_parents_have_finalized),
        CASE(children_run_on_the_named_hosts),
        CASE(parent_leaves),
        CASE(server),
        CASE(dying_server),
        CASE(client),
        CASE(own_name_hides_the_servers),
    };
    return run_cases(argc, argv, cases, argc > 1 ? LENGTH(cases) : 8);
}
