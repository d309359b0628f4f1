/* What the auditor would otherwise take from the C library. */

#include "auditor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

char **arguments, **variables;

__attribute__((constructor)) static void keep_arguments(int count, char **words, char **environment) {
    (void)count;
    arguments = words;
    variables = environment;
}

/* A sixth argument is always 0. An error is a negative result. */
long system_call(long number, long a, long b, long c, long d, long e) {
#if defined __x86_64__
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c,
                     x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#elif defined __riscv
    register long a7 __asm__("a7") = number, a0 __asm__("a0") = a, a1 __asm__("a1") = b, a2 __asm__("a2") = c,
                     a3 __asm__("a3") = d, a4 __asm__("a4") = e, a5 __asm__("a5") = 0;
    __asm__ volatile("ecall" : "+r"(a0) : "r"(a7), "r"(a1), "r"(a2), "r"(a3), "r"(a4), "r"(a5) : "memory");
    return a0;
#else
#error "the auditor needs this CPU's instruction for a system call"
#endif
}

size_t length_of(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

const char *after(const char *text, const char *start) {
    while (*start)
        if (*text++ != *start++) return NULL;
    return text;
}

bool equals(const char *text, const char *other) {
    const char *rest = after(text, other);
    return rest && !*rest;
}

const char *file_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return name;
}

char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

const char *variable(const char *start) {
    for (char **entry = variables; entry && *entry; entry++)
        if (after(*entry, start)) return after(*entry, start);
    return NULL;
}

struct file map_file(const char *path) {
    long fd = system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0, 0);
    if (fd < 0) return (struct file){NULL, 0};
    long size = system_call(SYS_lseek, fd, 0, SEEK_END, 0, 0);
    long address = system_call(SYS_mmap, 0, size, PROT_READ, MAP_PRIVATE, fd);
    system_call(SYS_close, fd, 0, 0, 0, 0);
    return address < 0 ? (struct file){NULL, 0} : (struct file){(const char *)address, size};
}

void unmap_file(struct file file) {
    if (file.size) system_call(SYS_munmap, (long)file.bytes, file.size, 0, 0, 0);
}

bool contains(struct file file, const char *text) {
    size_t length = length_of(text);
    for (size_t at = 0; at + length < file.size; at++)
        if (file.bytes[at] == *text && equals(file.bytes + at, text)) return true;
    return false;
}

const Elf64_Phdr *segment(struct file file, Elf64_Word type, Elf64_Addr address) {
    const Elf64_Ehdr *header = (const void *)file.bytes;
    if (file.size < sizeof *header || !after(file.bytes, ELFMAG "\2")) return NULL;
    if (header->e_phoff > file.size || header->e_phnum * sizeof(Elf64_Phdr) > file.size - header->e_phoff) return NULL;
    const Elf64_Phdr *all = (const void *)(file.bytes + header->e_phoff);
    for (const Elf64_Phdr *it = all; it < all + header->e_phnum; it++) {
        bool is_whole = it->p_offset <= file.size && it->p_filesz <= file.size - it->p_offset;
        if (it->p_type == type && is_whole && (!address || address - it->p_vaddr < it->p_filesz)) return it;
    }
    return NULL;
}
