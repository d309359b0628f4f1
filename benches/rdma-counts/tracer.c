/* Single-steps MPI calls with the trap flag of x86-64. Unlike callgrind, that leaves MPI_Init at full speed,
 * and keeps the order of the instructions, which shows the idle polls.
 *
 * A call is cut into rounds, each of which begins when the call polls its first completion queue. A round is
 * quiet if it finds no completion and posts no send. A quiet round may still do work, such as to finish a
 * request. So it counts as idle, and is left out, only if its very instructions recur within one run of quiet
 * rounds, or if that run is long.
 *
 * The functions here take the place of those in libc and libibverbs, so link the program with -rdynamic. */
#define _GNU_SOURCE
#include "tracer.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_STEPS = 1 << 22,
    MAX_ROUNDS = 1 << 16,
    MAX_IDLE_KINDS = 1 << 8,
    PROFILE_SLOTS = 1 << 16,
    LONGEST_BUSY_QUIET_RUN = 4,
    /* The instructions of a longer copy are left out: they depend on the CPU, and its bytes are counted. */
    LONGEST_STEPPED_COPY = 256,
};

/* POSIX lets the result of dlsym be a function, which ISO C does not. */
#define NEXT(name) (__extension__(__typeof__(&name)) dlsym(RTLD_NEXT, #name))

extern const char __executable_start[], etext[];

static _Thread_local bool is_in_call, is_stepped, is_clock_stopped;
static bool is_in_series;
static uint64_t first_cycle;
static _Atomic uint64_t copied_bytes;
static void (*on_idle)(void);

/* The address of each instruction of the current call. */
static uintptr_t steps[MAX_STEPS];
static volatile size_t step_count;

static struct round {
    size_t end;
    uint64_t hash;
} rounds[MAX_ROUNDS];
static size_t round_count, quiet_run;
static bool is_quiet;
static struct ibv_cq *first_queue;
static uint64_t idle_hashes[MAX_IDLE_KINDS];
static size_t idle_kinds;

static struct {
    uintptr_t address;
    uint64_t times;
} profile[PROFILE_SLOTS];
static size_t profile_size;

static void require(bool holds, const char *failure) {
    if (holds) return;
    fprintf(stderr, "tracer: %s\n", failure);
    _Exit(1);
}

static inline void set_stepping(bool is_on) {
#ifdef __x86_64__
    /* The push must spare the red zone. */
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushfq; andq $~0x100, (%%rsp); orq %0, (%%rsp); popfq;"
                     "lea 128(%%rsp), %%rsp"
                     :
                     : "r"((uint64_t)is_on << 8)
                     : "memory", "cc");
#else
    require(!is_on, "only x86-64 has a trap flag");
#endif
}

/* UCX reads the time by the instruction RDTSC. If that has just run, this gives it the series' first reading. */
static void stop_cycle_counter(uintptr_t next, ucontext_t *context) {
#ifdef __x86_64__
    const unsigned char *last = step_count > 0 ? (const unsigned char *)steps[step_count - 1] : NULL;
    if (next - (uintptr_t)last != 2 || last[0] != 0x0f || last[1] != 0x31) return;
    greg_t *low = &context->uc_mcontext.gregs[REG_RAX], *high = &context->uc_mcontext.gregs[REG_RDX];
    if (first_cycle == 0) first_cycle = *high << 32 | *low;
    *low = first_cycle & UINT32_MAX, *high = first_cycle >> 32;
#else
    (void)next, (void)context;
#endif
}

static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal;
    uintptr_t address = (uintptr_t)info->si_addr;
    stop_cycle_counter(address, context);
    if (address >= (uintptr_t)__executable_start && address < (uintptr_t)etext) return;
    /* An instruction with a `rep` prefix traps for each repetition. */
    if (step_count > 0 && steps[step_count - 1] == address) return;
    require(step_count < MAX_STEPS, "a call has too many instructions");
    steps[step_count++] = address;
}

static bool is_idle(uint64_t hash) {
    for (size_t i = 0; i < idle_kinds; i++)
        if (idle_hashes[i] == hash) return true;
    return false;
}

static void end_round(void) {
    size_t start = round_count > 0 ? rounds[round_count - 1].end : 0;
    uint64_t hash = is_quiet;
    for (size_t i = start; i < step_count; i++) hash = (hash ^ steps[i]) * 0x100000001b3;

    if (!is_quiet) quiet_run = 0;
    for (size_t back = 1; back <= quiet_run; back++)
        if (rounds[round_count - back].hash == hash && !is_idle(hash)) {
            require(idle_kinds < MAX_IDLE_KINDS, "there are too many kinds of idle round");
            idle_hashes[idle_kinds++] = hash;
        }
    if (is_idle(hash) || quiet_run == LONGEST_BUSY_QUIET_RUN) {
        step_count = start;
        on_idle();
    } else {
        require(round_count < MAX_ROUNDS, "a call has too many rounds");
        rounds[round_count++] = (struct round){step_count, hash};
        quiet_run += is_quiet;
    }
    is_quiet = true;
}

static void add_to_profile(uintptr_t address) {
    size_t slot = address % PROFILE_SLOTS;
    while (profile[slot].address != address && profile[slot].times > 0) slot = (slot + 1) % PROFILE_SLOTS;
    profile[slot].address = address;
    profile_size += profile[slot].times++ == 0;
    require(profile_size < PROFILE_SLOTS, "the profile is full");
}

void tracer_start(void (*idle)(void)) {
    struct sigaction action = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_RESTART};
    require(sigaction(SIGTRAP, &action, NULL) == 0, "SIGTRAP cannot be handled");
    on_idle = idle;
    is_in_series = is_clock_stopped = true;
}

void tracer_enter(bool is_counted) {
    step_count = round_count = quiet_run = 0;
    first_queue = NULL;
    is_quiet = false;
    is_in_call = true;
    is_stepped = is_counted;
    set_stepping(is_stepped);
}

void tracer_leave(void) {
    set_stepping(false);
    is_in_call = is_stepped = is_quiet = false;
    end_round();
    for (size_t i = 0, start = 0; i < round_count; start = rounds[i++].end)
        if (!is_idle(rounds[i].hash))
            for (size_t step = start; step < rounds[i].end; step++) add_to_profile(steps[step]);
}

void tracer_stop(void) {
    is_in_series = is_clock_stopped = false;
    first_cycle = 0;
}

void tracer_forget(void) {
    for (size_t slot = 0; slot < PROFILE_SLOTS; slot++) profile[slot].times = 0;
    copied_bytes = profile_size = 0;
}

void tracer_print(FILE *out, const char *label) {
    fprintf(out, "%s copied %ju\n", label, (uintmax_t)copied_bytes);
    for (size_t slot = 0; slot < PROFILE_SLOTS; slot++) {
        if (profile[slot].times == 0) continue;
        /* dladdr would also search the library's symbols, which is slow. */
        struct dl_find_object found;
        bool is_known = _dl_find_object((void *)profile[slot].address, &found) == 0;
        uintptr_t offset = is_known ? profile[slot].address - found.dlfo_link_map->l_addr : 0;
        fprintf(out, "%s ran %ju %ju %s\n", label, (uintmax_t)profile[slot].times, (uintmax_t)offset,
                is_known ? found.dlfo_link_map->l_name : "unknown");
    }
}

/* What follows takes the place of the libraries' functions. */

static struct ibv_context_ops device;

static int poll_queue(struct ibv_cq *queue, int room, struct ibv_wc *completions) {
    if (!is_in_call) return device.poll_cq(queue, room, completions);
    set_stepping(false);
    if (!first_queue) first_queue = queue;
    if (queue == first_queue) end_round();
    set_stepping(is_stepped);
    int found = device.poll_cq(queue, room, completions);
    if (found != 0) is_quiet = false;
    return found;
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **refused) {
    if (is_in_call) is_quiet = false;
    return device.post_send(pair, work, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *which) {
    struct ibv_context *context = NEXT(ibv_open_device)(which);
    if (context) {
        device = context->ops;
        context->ops.poll_cq = poll_queue;
        context->ops.post_send = post_send;
    }
    return context;
}

/* How many of the bytes lie in runs of at least 8 that are all payload. */
static size_t payload_in(const unsigned char *bytes, size_t len) {
    size_t total = 0, run = 0;
    for (size_t i = 0; i < len; i++) {
        run = bytes[i] == PAYLOAD ? run + 1 : 0;
        total += run < 8 ? 0 : run == 8 ? 8 : 1;
    }
    return total;
}

void *memmove(void *to, const void *from, size_t len) {
    static void *(*real)(void *, const void *, size_t);
    if (!real) real = NEXT(memmove);
    if (!is_in_series) return real(to, from, len);
    set_stepping(false);
    copied_bytes += payload_in(from, len);
    set_stepping(is_stepped && len <= LONGEST_STEPPED_COPY);
    real(to, from, len);
    set_stepping(is_stepped);
    return to;
}

void *memcpy(void *to, const void *from, size_t len) { return memmove(to, from, len); }

void *__memcpy_chk(void *to, const void *from, size_t len, size_t room) {
    require(len <= room, "a copy overflows its buffer");
    return memmove(to, from, len);
}

/* Stepping is so slow that a library would do its timed chores in every call, and would go to sleep in every
 * wait. So the clocks keep the time that they last showed before the series. */
int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real)(clockid_t, struct timespec *);
    static _Thread_local struct timespec latest[CLOCK_BOOTTIME + 1];
    if (!real) real = NEXT(clock_gettime);
    int status = real(clock, now);
    if (status != 0 || clock < 0 || clock > CLOCK_BOOTTIME) return status;
    if (is_clock_stopped && latest[clock].tv_sec != 0) *now = latest[clock];
    latest[clock] = *now;
    return 0;
}
