/* What a loaded file says of itself, before the loader has relocated it. */

#include "auditor.h"

static void *table(const struct link_map *object, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        /* On some CPUs, and in the kernel's own library, the loader leaves the address as the file has it. */
        if (entry->d_tag == tag)
            return (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < object->l_addr ? object->l_addr : 0));
    return NULL;
}

bool needs(const struct link_map *object, const char *library) {
    const char *names = table(object, DT_STRTAB);
    for (const Elf64_Dyn *entry = object->l_ld; names && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && equals(names + entry->d_un.d_val, library)) return true;
    return false;
}

Elf64_Sym *function_of(const struct link_map *object, const char *name) {
    Elf64_Sym *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    const Elf64_Word *gnu = table(object, DT_GNU_HASH), *old = table(object, DT_HASH);
    /* The old table gives the number of symbols, and GNU's the few that have this name's hash. */
    Elf64_Word first = 0, end = old ? old[1] : 0;
    if (gnu && gnu[0]) {
        Elf64_Word hash = 5381;
        for (const char *at = name; *at; at++) hash = hash * 33 + *at;
        const Elf64_Word *buckets = gnu + 4 + 2 * gnu[2], *chains = buckets + gnu[0];
        first = end = buckets[hash % gnu[0]];
        while (first && !(chains[end++ - gnu[1]] & 1)) continue;
    }
    for (Elf64_Word index = first; symbols && names && index < end; index++) {
        Elf64_Sym *it = &symbols[index];
        if (it->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(it->st_info) == STT_FUNC && equals(names + it->st_name, name))
            return it;
    }
    return NULL;
}
