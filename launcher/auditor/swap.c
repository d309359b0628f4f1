/* Gives the loader weft's library wherever it seeks another MPI's. */

#include "auditor.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* weft's libraries under all their names, as paths from the prefix. `scripts/install` writes the list. */
extern const char *const libraries[];

/* The name under which MPICH's ABI and Open MPI's both have a library. */
static const char UNVERSIONED[] = "libmpi.so";

/* The loader holds a lock while it searches. */
static char path[MOST_PATH_BYTES];
static char *end_of_prefix;
/* The first library that this process got, whose folder stands for its ABI. */
static const char *first;

/* The loader does not tell an auditor its own path, so it is read from the variable that named it. */
static bool find_prefix(void) {
    const char *list = variable("LD_AUDIT=");
    for (const char *start = list, *at = list; at && *at; at++) {
        const char *rest = after(at, "lib/weft/libweft_swap.so");
        if (rest && (!*rest || *rest == ':') && at - start < MOST_PATH_BYTES / 2) {
            for (end_of_prefix = path; start < at;) *end_of_prefix++ = *start++;
            return true;
        }
        if (*at == ':') start = at + 1;
    }
    return false;
}

static bool share_folder(const char *one, const char *other) {
    const char *name = file_name(one), *other_name = file_name(other);
    while (one < name && *one == *other) one++, other++;
    return one == name && other == other_name;
}

static const char *library_called(const char *name) {
    bool is_ambiguous = equals(name, UNVERSIONED);
    for (const char *const *it = libraries; *it; it++)
        if (equals(file_name(*it), name) && (!is_ambiguous || (first && share_folder(first, *it)))) return *it;
    return NULL;
}

/* The soname of a file such as `libmpi.so` or `libmpi.so.12.6.2` tells which ABI its user expects. */
static const char *library_like(const char *other_mpis) {
    struct file file = map_file(other_mpis);
    const Elf64_Phdr *dynamic = segment(file, PT_DYNAMIC, 0);
    Elf64_Addr strings = 0, soname = 0;
    for (size_t index = 0; dynamic && index < dynamic->p_filesz / sizeof(Elf64_Dyn); index++) {
        const Elf64_Dyn *entry = (const Elf64_Dyn *)(file.bytes + dynamic->p_offset) + index;
        if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
        if (entry->d_tag == DT_SONAME) soname = entry->d_un.d_val;
    }
    const Elf64_Phdr *load = soname ? segment(file, PT_LOAD, strings + soname) : NULL;
    const char *name = load ? file.bytes + load->p_offset + (strings + soname - load->p_vaddr) : NULL;
    const char *library = name ? library_called(name) : NULL;
    unmap_file(file);
    return library;
}

/* The loader asks first with the name as it was given, and then with each path that it tries. */
EXPORT char *la_objsearch(const char *sought, uintptr_t *cookie, unsigned stage) {
    (void)cookie, (void)stage;
    const char *name = file_name(sought);
    if (!after(name, "libmpi") && !after(name, "libweft_")) return (char *)sought;
    /* A program that probes folders for an MPI must not find one in each. The loader expands a `$` later. */
    bool is_path = name != sought && *sought != '$';
    if (is_path && system_call(SYS_faccessat, AT_FDCWD, (long)sought, F_OK, 0, 0) < 0) return (char *)sought;
    const char *library = library_called(name);
    if (!library && is_path) library = library_like(sought);
    if (!library || !(end_of_prefix || find_prefix())) return (char *)sought;
    if (!first) first = library;
    append(end_of_prefix, library);
    return path;
}

/* A program may later change or overwrite its variables. */
EXPORT void la_preinit(uintptr_t *cookie) {
    (void)cookie;
    if (!end_of_prefix) find_prefix();
}
