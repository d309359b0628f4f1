//! Programs that are not MPI run under the auditor as they do without it.

use crate::Workspace;

const NOTHING: &str = "int main(void) { return 0; }";

#[test]
fn program_gets_no_mpi_symbols() {
    let source = r#"#include <dlfcn.h>
        int main(void) { return dlsym(dlopen(0, RTLD_NOW), "MPI_Init") != 0; }"#;
    Workspace::new().with_file("main.c", source).words("cc main.c -o main; mpiexec -n 2 main");
}

#[test]
fn malloc_takes_its_memory_from_the_heap_that_can_shrink() {
    let source = "#include <stdlib.h>
        #include <unistd.h>
        int main(void) { char *start = sbrk(0), *block = malloc(9); return block < start || block > (char *)sbrk(0); }";
    Workspace::new()
        .with_file("main.c", source)
        .words("cc main.c -o main; ./main; mpiexec -n 2 main");
}

#[test]
fn library_with_much_static_tls_loads_and_its_children_get_no_extra_room() {
    let library = r#"__thread char bytes[100000] __attribute__((tls_model("initial-exec")));
        char *mine(void) { return bytes; }"#;
    let words = Workspace::new().with_file("large.c", library).words(
        r#"cc -shared -fPIC large.c -o large.so
        with_rpath "$MPICH" library.c "$HERE/large.so" -lmpich -o program
        mpiexec -n 2 program
        mpiexec -n 1 -x LD_PRELOAD=./large.so sh -c 'echo "$0" $GLIBC_TUNABLES' kept"#,
    );
    assert_eq!(words, ["weft", "weft", "kept"]);
}

#[test]
fn sanitizers_and_valgrind_find_nothing() {
    Workspace::new().with_file("main.c", NOTHING).words(
        "for kind in address leak; do cc -fsanitize=$kind main.c -o $kind; mpiexec -n 2 $kind; done
        cc main.c -o main
        mpiexec -n 1 valgrind -q --leak-check=full --error-exitcode=9 ./main",
    );
}

#[test]
fn users_own_auditor_is_kept_and_that_of_another_weft_is_not() {
    let auditor = "unsigned la_version(unsigned version) { return version; }";
    let words = Workspace::new().with_file("mine.c", auditor).words(
        r#"cc -shared -fPIC -nostdlib mine.c -o mine.so
        mpiexec -n 1 -x LD_AUDIT=/other/lib/weft/libweft_swap.so:./mine.so printenv LD_AUDIT"#,
    );
    let ours = weft_cluster_tests::prefix().join("lib/weft/libweft_swap.so");
    assert_eq!(words, [format!("./mine.so:{}", ours.display())]);
}
