/* For calls that must fail. */
#ifndef REFUSED_H
#define REFUSED_H

#include "check.h"

/* Checks a call's error class, and that its message names the call and `value`. */
#define REFUSED(class, value, call) refused(__LINE__, class, value, #call, call)

static inline void refused(int line, int class, const char *value, const char *call, int code) {
    char text[MPI_MAX_ERROR_STRING] = "", name[64];
    int length = -1;
    MPI_Error_string(code, text, &length);
    CHECK_EQ(length, strlen(text));
    if (class_of(code) != class)
        FAIL("line %d: class %d, not %d: %s", line, class_of(code), class, text);
    sscanf(call, "%63[^(]", name);
#ifdef OTHER_MPI
    value = "", *name = 0;
#endif
    if (!strstr(text, name) || !strstr(text, value))
        FAIL("line %d: no \"%s\" in: %s", line, value, text);
}

static inline void errors_return(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

#endif
