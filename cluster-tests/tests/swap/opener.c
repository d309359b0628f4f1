/* Opens the library that its argument names, as mpi4py does, and prints the start of its version. */

#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, (*get_version)(char *, int *);
    void *library = dlopen(argv[argc - 1], RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    *(void **)&get_version = dlsym(library, "MPI_Get_library_version");
    get_version(version, &length);
    printf("%.4s\n", version);
    return 0;
}
