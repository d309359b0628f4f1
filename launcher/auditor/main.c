/* The loader's calls that are not the matter of one file. See rtld-audit(7). */

#include "auditor.h"

EXPORT unsigned la_version(unsigned version) {
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

EXPORT unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie) {
    (void)namespace, (void)cookie;
    make_room_for_tls(object);
    guard_against_lone_ranks(object);
    return 0;
}
