/* Ends a rank that initializes an MPI which cannot see weft's launcher, and would run it as a job of one.
 *
 * A program may be linked to such an MPI and never initialize it, so the call is refused, not the library.
 * The calls are redirected in the library's symbol table. The loader's own means, `la_symbind64`, makes
 * glibc start malloc so early that the heap can never shrink, in every process. */

#include "auditor.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* It takes the arguments of any of the calls. */
typedef int initializer(void *, void *, void *, void *);

static const char *const CALLS[] = {"MPI_Init",         "PMPI_Init",        "MPI_Init_thread",
                                    "PMPI_Init_thread", "MPI_Session_init", "PMPI_Session_init"};
enum { CALL_COUNT = sizeof CALLS / sizeof *CALLS };

/* The one MPI that is guarded, and its own functions. */
static const struct link_map *mpi;
static initializer *originals[CALL_COUNT];

static bool has_peers(void) {
    /* A rank takes PMI_FD away from its children, which are meant to be alone. */
    return variable("_WEFT_HAS_PEERS=") && variable("PMI_FD=");
}

static void refuse(const char *library) {
    static char words[MOST_PATH_BYTES + 512];
    char *end = append(words, "weft: a rank has loaded ");
    end = append(end, library);
    end = append(end, ", an MPI that cannot see weft's launcher, so each rank would be a job of one; "
#ifdef KEEPS_OWN_MPI
                      "leave out --abi own, "
#else
                      "rebuild the program with weft's mpicc, "
#endif
                      "use that MPI's launcher, or if they are meant to be separate, set WEFT_TASK_FARM=on\n");
    system_call(SYS_write, 2, (long)words, end - words, 0, 0);
    system_call(SYS_exit_group, 1, 0, 0, 0, 0);
}

static bool has_text(const struct link_map *object, const char *text) {
    struct file file = map_file(*object->l_name ? object->l_name : "/proc/self/exe");
    bool is_there = contains(file, text);
    unmap_file(file);
    return is_there;
}

/* An MPI finds the launcher through PMI_FD, so it or a library that it has loaded holds that name. */
static bool is_lone(void) {
    if (!has_peers()) return false;
    if (has_text(mpi, "ompi_mpi_init")) return true;
    const struct link_map *it = mpi;
    while (it->l_prev) it = it->l_prev;
    for (; it; it = it->l_next)
        if (needs(it, "libweft_capi.so") || has_text(it, "PMI_FD")) return false;
    return true;
}

#define GUARD(index)                                               \
    static int guard_##index(void *a, void *b, void *c, void *d) { \
        if (is_lone()) refuse(mpi->l_name);                        \
        return originals[index](a, b, c, d);                       \
    }
GUARD(0) GUARD(1) GUARD(2) GUARD(3) GUARD(4) GUARD(5)
static initializer *const GUARDS[CALL_COUNT] = {guard_0, guard_1, guard_2, guard_3, guard_4, guard_5};

/* The page gets its rights back. Where the system forbids the change, the value stays. */
static void overwrite(Elf64_Addr *value, Elf64_Addr fresh) {
    struct file file = map_file(mpi->l_name);
    const Elf64_Phdr *load = segment(file, PT_LOAD, (Elf64_Addr)value - mpi->l_addr);
    Elf64_Word flags = load ? load->p_flags : 0;
    long rights = PROT_READ | (flags & PF_W ? PROT_WRITE : 0) | (flags & PF_X ? PROT_EXEC : 0);
    /* The kernel takes only the start of a page, whose size is one of these. */
    for (long page_bytes = 4 << 10; load && page_bytes <= 64 << 10; page_bytes *= 4) {
        long page = (long)value & -page_bytes;
        long status = system_call(SYS_mprotect, page, 1, rights | PROT_WRITE, 0, 0);
        if (status == -EINVAL) continue;
        if (status == 0) *value = fresh;
        system_call(SYS_mprotect, page, 1, rights, 0, 0);
        break;
    }
    unmap_file(file);
}

void guard_against_lone_ranks(const struct link_map *object) {
    /* The stubs that serial builds of solvers have lack the profiling names. */
    if (mpi || !*object->l_name || !function_of(object, "PMPI_Init")) return;
    if (needs(object, "libweft_capi.so") || !has_peers()) return;
    mpi = object;
    for (int index = 0; index < CALL_COUNT; index++) {
        Elf64_Sym *symbol = function_of(object, CALLS[index]);
        if (!symbol) continue;
        originals[index] = (initializer *)(object->l_addr + symbol->st_value);
        overwrite(&symbol->st_value, (Elf64_Addr)GUARDS[index] - object->l_addr);
    }
}
