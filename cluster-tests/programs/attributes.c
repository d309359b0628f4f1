/* What a program attaches to objects: attributes, names, hints and error handlers. */
#include "refused.h"

/* The values that delete callbacks have seen, as decimal digits, the latest last. */
static intptr_t deleted;
static int refuses;

static int note_delete(MPI_Comm comm, int key, void *value, void *extra) {
    int length;
    (void)key;
    MPI_Comm_size(comm, &length); /* The communicator is still whole. */
    CHECK(extra == &deleted && length > 0);
    if (refuses) return MPI_ERR_OTHER;
    deleted = 10 * deleted + (intptr_t)value;
    return MPI_SUCCESS;
}

static int copy_plus_one(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *flag) {
    (void)comm, (void)key, (void)extra;
    *(void **)copy = (char *)value + 1;
    *flag = 1;
    return refuses ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static intptr_t attribute(MPI_Comm comm, int key) {
    void *value = NULL;
    int flag = -1;
    MPI_Comm_get_attr(comm, key, &value, &flag);
    return flag ? (intptr_t)value : -1;
}

static void callbacks_run_on_dup_replace_delete_and_free(void) {
    int asked, always, never;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(copy_plus_one, note_delete, &asked, &deleted);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &always, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_delete, &never, &deleted);
    MPI_Comm_dup(WORLD, &first);
    deleted = 0;
    MPI_Comm_set_attr(first, asked, (void *)1), MPI_Comm_set_attr(first, asked, (void *)2);
    MPI_Comm_set_attr(first, always, (void *)5), MPI_Comm_set_attr(first, never, (void *)7);
    CHECK_EQ(deleted, 1);
    MPI_Comm_dup(first, &second);
    CHECK(attribute(second, asked) == 3 && attribute(second, always) == 5 && attribute(second, never) == -1);
    MPI_Comm_delete_attr(first, never);
    CHECK(deleted == 17 && attribute(first, never) == -1);
    /* A key that has been freed still works for the attributes that use it. */
    MPI_Comm_free_keyval(&asked), MPI_Comm_free_keyval(&always), MPI_Comm_free_keyval(&never);
    CHECK_EQ(asked, MPI_KEYVAL_INVALID);
    MPI_Comm_free(&first), MPI_Comm_free(&second);
    CHECK_EQ(deleted, 1723);
}

static void failing_callback_fails_the_call_and_changes_nothing(void) {
    int key;
    MPI_Comm comm, copy;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_create_keyval(copy_plus_one, note_delete, &key, &deleted);
    MPI_Comm_set_attr(comm, key, (void *)4);
    refuses = 1;
    REFUSED(MPI_ERR_OTHER, "copy callback", MPI_Comm_dup(comm, &copy));
    REFUSED(MPI_ERR_OTHER, "delete callback", MPI_Comm_delete_attr(comm, key));
#ifndef OTHER_MPI /* MPICH gives this to another handler. */
    REFUSED(MPI_ERR_OTHER, "delete callback", MPI_Comm_free(&comm));
#endif
    refuses = 0;
    CHECK(copy == MPI_COMM_NULL && attribute(comm, key) == 4);
    REFUSED(MPI_ERR_KEYVAL, "key", MPI_Comm_set_attr(comm, MPI_TAG_UB, NULL));
    MPI_Comm_free(&comm), MPI_Comm_free_keyval(&key);
}

static void world_has_the_predefined_attributes(void) {
    CHECK(*(int *)attribute(WORLD, MPI_TAG_UB) >= 32767);
    CHECK_EQ(*(int *)attribute(WORLD, MPI_IO), MPI_ANY_SOURCE);
    CHECK(*(int *)attribute(WORLD, MPI_LASTUSEDCODE) >= MPI_ERR_LASTCODE);
}

static int count_delete(MPI_Datatype type, int key, void *value, void *extra) {
    (void)type, (void)key, (void)extra;
    ++*(int *)value;
    return MPI_SUCCESS;
}

static void datatypes_have_attributes_too(void) {
    int key, flag, deletes = 0, *value;
    MPI_Datatype copy;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count_delete, &key, NULL);
    MPI_Type_set_attr(MPI_INT, key, &deletes);
    MPI_Type_dup(MPI_INT, &copy);
    MPI_Type_get_attr(copy, key, &value, &flag);
    CHECK(flag && value == &deletes);
    MPI_Type_free(&copy), MPI_Type_delete_attr(MPI_INT, key), MPI_Type_free_keyval(&key);
    CHECK_EQ(deletes, 2);
}

static void names_are_local_and_not_inherited(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm comm;
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(strcmp(name, "MPI_COMM_WORLD") == 0);
#ifndef OTHER_MPI /* This came with MPI 4.1. */
    MPI_Comm_get_name(MPI_COMM_NULL, name, &length);
    CHECK(strcmp(name, "MPI_COMM_NULL") == 0);
#endif
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_get_name(comm, name, &length);
    CHECK_EQ(length, 0);
    MPI_Comm_set_name(comm, " caf\xe9");
    MPI_Comm_get_name(comm, name, &length);
    CHECK(strcmp(name, " caf\xe9") == 0 && length == 5);
    MPI_Comm_free(&comm);
}

static void info_keeps_keys_and_values(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int number, flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "a", "first"), MPI_Info_set(info, "b", "second"), MPI_Info_set(info, "a", "third");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "a");
    MPI_Info_get_nkeys(info, &number), MPI_Info_get_nthkey(info, 0, text);
    CHECK(number == 1 && strcmp(text, "b") == 0);
    number = 4;
    MPI_Info_get_string(copy, "a", &number, text, &flag);
    CHECK(flag && number == 6 && strcmp(text, "thi") == 0);
    MPI_Info_get_valuelen(copy, "b", &number, &flag), MPI_Info_get(copy, "b", number, text, &flag);
    CHECK(flag && strcmp(text, "second") == 0);
    MPI_Info_get_string(info, "a", &number, text, &flag);
    CHECK(!flag);
    MPI_Info_free(&info), MPI_Info_free(&copy);
    CHECK(info == MPI_INFO_NULL);
}

static void communicator_keeps_the_hints_that_it_knows(void) {
    MPI_Info info, used;
    MPI_Comm comm;
    char text[16];
    int room = sizeof text, flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_assert_no_any_tag", "true"), MPI_Info_set(info, "unheard of", "1");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Info_free(&info);
    MPI_Comm_get_info(comm, &used);
    MPI_Info_get_string(used, "mpi_assert_no_any_tag", &room, text, &flag);
    CHECK(flag && strcmp(text, "true") == 0);
    MPI_Info_get_string(used, "unheard of", &room, text, &flag);
    CHECK(!flag);
    int keys;
    MPI_Info_get_nkeys(used, &keys);
    for (int i = 0; i < keys; i++) {
        char key[MPI_MAX_INFO_KEY + 1];
        MPI_Info_get_nthkey(used, i, key), MPI_Info_get_valuelen(used, key, &room, &flag);
        CHECK(flag);
    }
    MPI_Info_free(&used), MPI_Comm_free(&comm);
}

static MPI_Comm handled;

static void note_error(MPI_Comm *comm, int *code, ...) {
    handled = *comm;
    CHECK_EQ(class_of(*code), MPI_ERR_RANK);
}

static void new_communicator_inherits_its_parents_handler(void) {
    MPI_Comm parent, child;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Errhandler_free(&handler), MPI_Comm_free(&parent);
    MPI_Send(NULL, 0, MPI_INT, size, 0, child);
    CHECK(handled == child);
    MPI_Comm_free(&child);
}

static void check_at_exit(void) {
    if (deleted != 21) fprintf(stderr, "MPI_Finalize deleted %ld\n", (long)deleted);
}

/* This must be the last case. */
static void finalize_deletes_the_attributes_of_self_newest_first(void) {
    int keys[2];
    for (intptr_t i = 0; i < 2; i++) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_delete, &keys[i], &deleted);
        MPI_Comm_set_attr(MPI_COMM_SELF, keys[i], (void *)(i + 1));
    }
    deleted = 0;
    atexit(check_at_exit);
}

MAIN(CASE(callbacks_run_on_dup_replace_delete_and_free),
     CASE(failing_callback_fails_the_call_and_changes_nothing),
     CASE(world_has_the_predefined_attributes),
     CASE(datatypes_have_attributes_too),
     CASE(names_are_local_and_not_inherited),
     CASE(info_keeps_keys_and_values),
     CASE(communicator_keeps_the_hints_that_it_knows),
     CASE(new_communicator_inherits_its_parents_handler),
     CASE(finalize_deletes_the_attributes_of_self_newest_first))
