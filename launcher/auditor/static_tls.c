/* Starts the program again if its libraries need more static thread-local storage than there is.
 *
 * With an auditor, glibc sizes that storage before it has seen the program's libraries. Those of jemalloc
 * and of some sanitizers then do not fit. A tunable adds room, but takes it from every thread's stack, so
 * only a process that needs it gets it. None of the program's code has run by then. */

#include "auditor.h"

#include <fcntl.h>
#include <sys/syscall.h>

/* What glibc keeps for static TLS by default, at the least. */
#define DEFAULT_ROOM_BYTES 512

#define TUNABLES "GLIBC_TUNABLES="
#define ROOM "glibc.rtld.optional_static_tls="
/* glibc passes over a tunable that it does not know, and reads every entry of the variable. */
#define OUR_ENTRY TUNABLES "weft.restarted=1:" ROOM

static bool has_started;
static size_t needed_bytes;

static bool needs_static_tls(const struct link_map *object) {
#if defined __x86_64__
    for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_FLAGS) return entry->d_un.d_val & DF_STATIC_TLS;
    return false;
#else
    /* Not every linker for other CPUs sets the flag. */
    return object->l_ld;
#endif
}

/* The last value of the tunable holds, as it does for glibc. */
static size_t room_bytes(void) {
    size_t bytes = DEFAULT_ROOM_BYTES;
    for (char **entry = variables; *entry; entry++)
        for (const char *at = after(*entry, TUNABLES); at && *at; at++) {
            const char *digit = after(at, ROOM);
            if (digit) bytes = 0;
            while (digit && *digit >= '0' && *digit <= '9') bytes = bytes * 10 + (*digit++ - '0');
        }
    return bytes;
}

/* valgrind does not follow an exec. */
static bool is_under_valgrind(void) {
    for (const char *at = variable("LD_PRELOAD="); at && *at; at++)
        if (after(at, "/vgpreload_core")) return true;
    return false;
}

/* It returns only if that fails, and the loader then says what does not fit. */
static void restart_with_room(size_t bytes) {
    static char program[MOST_PATH_BYTES], ours[] = OUR_ENTRY "0000000000";
    long length = system_call(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program, sizeof program - 1, 0);
    /* When the loader is run as a command, as by ldd, it has dropped its own arguments. */
    if (length <= 0 || after(file_name(program), "ld-") || is_under_valgrind()) return;
    /* glibc would take a leading zero for octal. */
    char *digit = ours + sizeof OUR_ENTRY - 1;
    for (size_t rest = bytes; rest; rest /= 10) digit++;
    if (digit >= ours + sizeof ours) return;
    for (*digit = 0; bytes; bytes /= 10) *--digit = '0' + bytes % 10;

    size_t count = 0;
    while (variables[count]) count++;
    char *extended[count + 2];
    for (size_t index = 0; index < count; index++) extended[index] = variables[index];
    extended[count] = ours;
    extended[count + 1] = NULL;
    system_call(SYS_execve, (long)program, (long)arguments, (long)extended, 0, 0);
}

void make_room_for_tls(const struct link_map *object) {
    /* The program's own storage, which has no name here, is counted in time. */
    if (has_started || !*object->l_name || !needs_static_tls(object)) return;
    struct file file = map_file(object->l_name);
    const Elf64_Phdr *tls = segment(file, PT_TLS, 0);
    if (tls) needed_bytes += tls->p_memsz + tls->p_align;
    unmap_file(file);
    if (needed_bytes > room_bytes()) restart_with_room(needed_bytes + DEFAULT_ROOM_BYTES);
}

/* Once the libraries are loaded, our entry is renamed, so that the program's children do not get the room. */
EXPORT void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    if (activity != LA_ACT_CONSISTENT || has_started) return;
    has_started = true;
    for (char **entry = variables; *entry; entry++)
        if (after(*entry, OUR_ENTRY)) *append(*entry, "_WEFT_TUNABLES") = '=';
}
