/* The shared file pointer and atomic mode need no write access to the directory, and no other rank to be inside
 * MPI. */
#include <dirent.h>
#include <linux/capability.h>
#include <sys/syscall.h>

#include "files.h"

static int entries_in(const char *name) {
    int count = 0;
    DIR *listing = opendir(name);
    while (readdir(listing)) count++;
    closedir(listing);
    return count - 2;
}

/* Makes root obey file permissions like any other user, or restores its privilege. */
static void obey_permissions(int obeys) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    CHECK_EQ(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective = sets[0].permitted & ~(obeys ? 1u << CAP_DAC_OVERRIDE : 0);
    CHECK_EQ(syscall(SYS_capset, &header, sets), 0);
}

static void it_reads_in_a_read_only_directory(void) {
    int *numbers = (int *)blank(size * sizeof(int)), found = -1;
    for (int r = 0; r < size; r++) numbers[r] = 1 << r;
    prepare(numbers, size * sizeof(int));
    CHECK_EQ(chmod(directory, 0555), 0);
    obey_permissions(1);
    MPI_File file = open_as(MPI_MODE_RDONLY);
    OK(MPI_File_read_shared(file, &found, 1, MPI_INT, IGNORE));
    MPI_Allreduce(MPI_IN_PLACE, &found, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQ(found, (1 << size) - 1);
    obey_permissions(0);
    CHECK_EQ(chmod(directory, 0755), 0);
    conclude(&file, NULL, 0), free(numbers);
}

static void it_writes_after_the_directory_is_renamed(void) {
    char moved[320], *expected = memset(blank(size), 'x', size);
    prepare(NULL, 0);
    snprintf(moved, sizeof moved, "%s-moved", directory);
    MPI_File file = open_as(NEW);
    if (rank == 0) CHECK_EQ(rename(directory, moved), 0);
    MPI_Barrier(WORLD);
    OK(MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE));
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK_EQ(rename(moved, directory), 0);
    conclude(&file, expected, size), free(expected);
}

/* The others are outside MPI until they see the byte. A kill would leave just what is there then. */
static void it_moves_while_the_others_compute_and_adds_nothing_to_the_directory(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    for (int length = 1; length <= 2; length++) {
        struct stat facts = {0};
        OK(MPI_File_set_atomicity(file, length == 2));
        if (rank == size - 1) usleep(20000);
        if (rank == size - 1) OK(MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE));
        while (stat(path, &facts) == 0 && facts.st_size < length) usleep(1000);
        CHECK_EQ(entries_in(directory), 1);
    }
    conclude(&file, "xx", 2);
}

static int progress_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char place[300], name[32] = "";
        snprintf(place, sizeof place, "/proc/self/task/%s/comm", task->d_name);
        FILE *comm = fopen(place, "r");
        if (comm && fgets(name, sizeof name, comm)) count += !strcmp(name, "weft-progress\n");
        if (comm) fclose(comm);
    }
    closedir(tasks);
    return count;
}

/* It needs WEFT_PROGRESS_THREAD=off, since a network otherwise keeps a thread on every rank. */
static void it_takes_a_thread_only_on_the_first_rank_of_a_network(void) {
    const char *transport = getenv("WEFT_TRANSPORT");
    int serves = rank == 0 && size > 1 && transport && (!strcmp(transport, "ucx") || !strcmp(transport, "ofi"));
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    OK(MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE));
    /* A thread takes its name once it runs, and is listed for a moment after it has ended. */
    while (progress_threads() != serves) usleep(1000);
    conclude(&file, NULL, 0);
    while (progress_threads() != 0) usleep(1000);
}

MAIN(CASE(it_reads_in_a_read_only_directory), CASE(it_writes_after_the_directory_is_renamed),
     CASE(it_moves_while_the_others_compute_and_adds_nothing_to_the_directory),
     CASE(it_takes_a_thread_only_on_the_first_rank_of_a_network))
