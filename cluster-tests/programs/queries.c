/* What a program can ask or add: the ABI, the environment, kinds of number, error codes, old names. */
#include <unistd.h>

#include "refused.h"

static void abi_is_described(void) {
    int major, minor, is_set = 0;
    MPI_Abi_get_version(&major, &minor);
#ifdef MPI_ABI_VERSION
    CHECK(major == 1 && minor == 0);
#else
    CHECK(major == -1 && minor == -1);
#endif
    MPI_Info info;
    MPI_Abi_get_info(&info);
    CHECK_EQ(atoi(value_of(info, "mpi_aint_size")), sizeof(MPI_Aint));
    MPI_Info_free(&info), MPI_Abi_get_fortran_info(&info);
    CHECK_TEXT(value_of(info, "mpi_double_precision_size"), "8");
    CHECK_TEXT(value_of(info, "mpi_integer8_supported"), "true");
    int32_t truth[2] = {-1, -1}, falsehood = -1;
    MPI_Abi_get_fortran_booleans(4, truth, &falsehood, &is_set);
    CHECK(is_set && truth[0] == 1 && truth[1] == -1 && falsehood == 0);
#ifndef OTHER_MPI
    errors_return();
    REFUSED(MPI_ERR_ABI, "already", MPI_Abi_set_fortran_info(info));
    REFUSED(MPI_ERR_ABI, "already", MPI_Abi_set_fortran_booleans(4, truth, &falsehood));
#endif
    MPI_Info_free(&info);
}

static void handles_survive_being_integers(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    CHECK(MPI_Comm_fromint(MPI_Comm_toint(copy)) == copy && MPI_Comm_f2c(MPI_Comm_c2f(copy)) == copy);
    CHECK(MPI_Comm_toint(copy) != MPI_Comm_toint(WORLD));
    CHECK(MPI_Type_fromint(MPI_Type_toint(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
    MPI_Comm_free(&copy);
}

static void environment_is_described(void) {
    MPI_Info info;
    MPI_Get_hw_resource_info(&info), MPI_Info_free(&info);
    CHECK_EQ(MPI_Pcontrol(1, "more", 2.5), MPI_SUCCESS);
#ifndef OTHER_MPI
    char directory[4096];
    CHECK_EQ(atoi(value_of(MPI_INFO_ENV, "maxprocs")), size);
    CHECK(strstr(value_of(MPI_INFO_ENV, "command"), "queries"));
    CHECK_TEXT(value_of(MPI_INFO_ENV, "wdir"), getcwd(directory, sizeof directory));
    MPI_Info_create_env(3, (char *[]){"solve", "-v", "in put"}, &info);
    CHECK_TEXT(value_of(info, "command"), "solve");
    CHECK_TEXT(value_of(info, "argv"), "-v in put");
    MPI_Info_free(&info), MPI_Get_hw_resource_info(&info);
    CHECK_TEXT(value_of(info, "hwloc://Machine"), "true");
    MPI_Info_free(&info);
#endif
    void *memory;
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(10, info, &memory);
    CHECK_EQ((uintptr_t)memory % 65536, 0);
    MPI_Free_mem(memory), MPI_Info_free(&info);
}

static int size_of(MPI_Datatype type) {
    int bytes = -1;
    MPI_Type_size(type, &bytes);
    return bytes;
}

static void kinds_of_number_have_their_types(void) {
    MPI_Datatype type, again;
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type);
    CHECK(type == MPI_REAL8);
    MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 2, &type);
    CHECK(type == MPI_INTEGER2);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
#ifdef MPIX_C_FLOAT16
    uint16_t half = 0x3c00, total = 0x4000; /* 1 and 2 */
    MPI_Reduce_local(&half, &total, 1, (MPI_Datatype)0x4c000246, MPI_SUM);
    CHECK_EQ(total, 0x4200);
#endif
    MPI_Type_create_f90_integer(10, &type);
    CHECK_EQ(size_of(type), 8);
    MPI_Type_create_f90_complex(6, 37, &type);
    CHECK_EQ(size_of(type), 8);

    MPI_Type_create_f90_real(7, MPI_UNDEFINED, &type), MPI_Type_create_f90_real(7, MPI_UNDEFINED, &again);
    CHECK(type == again);
    double one = 1, sum = 0;
    MPI_Allreduce(&one, &sum, 1, type, MPI_SUM, WORLD);
    CHECK(sum == size);
    int integers, addresses, types, combiner, arguments[2];
    MPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    MPI_Type_get_contents(type, 2, 0, 0, arguments, NULL, NULL);
    CHECK(combiner == MPI_COMBINER_F90_REAL && integers == 2 && arguments[0] == 7 && arguments[1] == MPI_UNDEFINED);
    errors_return();
    REFUSED(MPI_ERR_ARG, "size is 3", MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &type));
#ifndef OTHER_MPI
    REFUSED(MPI_ERR_TYPE, "", MPI_Type_free(&again));
    REFUSED(MPI_ERR_ARG, "p is 34", MPI_Type_create_f90_real(34, 1, &type));
#endif
}

static const char *text_of(int code) {
    static char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    return text;
}

static void error_classes_and_codes_are_added_and_removed(void) {
    int class, code, *last, found;
    errors_return();
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code);
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found);
    CHECK(class > MPI_ERR_LASTCODE && *last == class && class_of(code) == class && class_of(class) == class);
    CHECK_TEXT(text_of(code), "");
    MPI_Add_error_string(code, "first"), MPI_Add_error_string(code, "caf\xe9");
    CHECK_TEXT(text_of(code), "caf\xe9");
#ifndef OTHER_MPI
    REFUSED(MPI_ERR_ARG, "has codes", MPI_Remove_error_class(class));
    REFUSED(MPI_ERR_ARG, "has a string", MPI_Remove_error_code(code));
    REFUSED(MPI_ERR_ARG, "added", MPI_Add_error_string(MPI_ERR_RANK, "mine"));
    REFUSED(MPI_ERR_ARG, "errorclass", MPI_Add_error_code(code, &found));
#endif
    CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code) && !MPI_Remove_error_class(class));
}

#ifndef OTHER_MPI
static void names_of_mpi_1_work(void) {
    struct { double value; char mark; char unused[15]; } records[2];
    MPI_Aint start, places[3], lower, upper, extent;
    MPI_Datatype type;
    MPI_Address(records, &start), MPI_Address(&records[0].mark, &places[1]), MPI_Address(&records[1], &places[2]);
    places[0] = 0, places[1] -= start, places[2] -= start;
    MPI_Type_struct(2, (int[]){1, 1}, places, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &type);
    MPI_Type_extent(type, &extent), MPI_Type_free(&type);
    CHECK_EQ(extent, 16);
#ifdef MPI_UB
    MPI_Type_struct(3, (int[]){1, 1, 1}, places, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR, MPI_UB}, &type);
    MPI_Type_extent(type, &extent);
    CHECK(extent == sizeof *records && size_of(type) == 9);
    MPI_Type_free(&type);
    MPI_Type_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-3, 0, 6}, (MPI_Datatype[]){MPI_LB, MPI_INT, MPI_UB}, &type);
    MPI_Type_lb(type, &lower), MPI_Type_ub(type, &upper), MPI_Type_free(&type);
    CHECK(lower == -3 && upper == 6);
    /* With only MPI_LB set, the upper bound still follows the data, also in types that are built from this type. */
    MPI_Datatype inner;
    MPI_Type_struct(2, (int[]){1, 1}, (MPI_Aint[]){-4, 0}, (MPI_Datatype[]){MPI_LB, MPI_INT}, &inner);
    MPI_Type_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 32}, (MPI_Datatype[]){inner, MPI_INT}, &type);
    MPI_Type_extent(type, &extent), MPI_Type_free(&type), MPI_Type_free(&inner);
    CHECK_EQ(extent, 40);
#endif
    MPI_Type_hindexed(2, (int[]){1, 2}, (MPI_Aint[]){4, 12}, MPI_INT, &type);
    MPI_Type_lb(type, &lower), MPI_Type_ub(type, &upper), MPI_Type_free(&type);
    CHECK(lower == 4 && upper == 20);
    MPI_Type_hvector(2, 1, 12, MPI_INT, &type), MPI_Type_extent(type, &extent), MPI_Type_free(&type);
    CHECK_EQ(extent, 16);
    MPI_Errhandler handler;
    MPI_Errhandler_set(WORLD, MPI_ERRORS_RETURN), MPI_Errhandler_get(WORLD, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
}
#define BEYOND_THE_STANDARD CASE(names_of_mpi_1_work)
#else
#define BEYOND_THE_STANDARD
#endif

MAIN(CASE(abi_is_described), CASE(handles_survive_being_integers), CASE(environment_is_described),
     CASE(kinds_of_number_have_their_types), CASE(error_classes_and_codes_are_added_and_removed), BEYOND_THE_STANDARD)
