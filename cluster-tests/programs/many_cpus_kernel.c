/* A library to preload, which answers the calls about affinity as the kernel of a host with 2,048 CPUs would. It keeps
 * each process's mask in a file under $MASKS, and a process without one has its parent's. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CPUS = 2048, MASK_BYTES = CPUS / 8 };

static int open_mask(pid_t pid, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%d", getenv("MASKS"), pid ? pid : getpid());
    return open(path, flags, 0600);
}

int sched_getaffinity(pid_t pid, size_t bytes, cpu_set_t *mask) {
    if (bytes < MASK_BYTES) return errno = EINVAL, -1;
    memset(mask, 0, bytes);
    int file = open_mask(pid, O_RDONLY);
    if (file < 0 && pid == 0) file = open_mask(getppid(), O_RDONLY);
    if (file < 0 || read(file, mask, MASK_BYTES) < 0) memset(mask, 0xff, MASK_BYTES);
    close(file);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t bytes, const cpu_set_t *mask) {
    char whole[MASK_BYTES] = {0};
    memcpy(whole, mask, bytes < MASK_BYTES ? bytes : MASK_BYTES);
    int file = open_mask(pid, O_WRONLY | O_CREAT);
    ssize_t written = write(file, whole, MASK_BYTES);
    close(file);
    return written == MASK_BYTES ? 0 : -1;
}
