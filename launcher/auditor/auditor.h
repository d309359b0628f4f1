/* The auditor: a library that the loader consults in every process that has it in LD_AUDIT.
 *
 * It uses no C library. One would be loaded a second time for it, and might not suit a container. */

#define _GNU_SOURCE
#include <link.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORT __attribute__((visibility("default")))
#define MOST_PATH_BYTES 4096

/* system.c */

extern char **arguments, **variables;

long system_call(long number, long a, long b, long c, long d, long e);

size_t length_of(const char *text);
bool equals(const char *text, const char *other);
/* The rest of `text` if it begins with `start`, or else NULL. */
const char *after(const char *text, const char *start);
/* The last part of a path. */
const char *file_name(const char *path);
/* Copies `text` to `end` with its terminator, and gives the terminator's place. */
char *append(char *end, const char *text);
/* The value of the first variable whose entry begins with `start`, such as "PATH=", or else NULL. */
const char *variable(const char *start);

/* A whole file in memory. It is empty if the file cannot be read. */
struct file {
    const char *bytes;
    size_t size;
};

struct file map_file(const char *path);
void unmap_file(struct file file);
/* Whether `file` holds `text` with its terminator. */
bool contains(struct file file, const char *text);
/* The segment of this type that holds `address`, or the first for 0. NULL if there is none, or no ELF. */
const Elf64_Phdr *segment(struct file file, Elf64_Word type, Elf64_Addr address);

/* object.c */

/* Whether `object` lists `library`. */
bool needs(const struct link_map *object, const char *library);
/* The symbol of a function that `object` defines, or else NULL. */
Elf64_Sym *function_of(const struct link_map *object, const char *name);

/* static_tls.c */

void make_room_for_tls(const struct link_map *object);

/* lone_rank.c */

void guard_against_lone_ranks(const struct link_map *object);
