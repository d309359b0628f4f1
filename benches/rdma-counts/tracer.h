/* Counts the instructions that a thread runs in an MPI call over libibverbs, and the bytes that it copies. */
#include <stdbool.h>
#include <stdio.h>

/* Every byte of a message has this value, by which a copy of the message is told from other copies. */
enum { PAYLOAD = 0xa7 };

/* Starts a series of calls, and stops this thread's clock. `idle` is called when a call has to wait. */
void tracer_start(void (*idle)(void));

/* These two enclose one call. One whose instructions are not counted runs at full speed. */
void tracer_enter(bool is_counted);
void tracer_leave(void);

/* Ends the series. */
void tracer_stop(void);

/* Sets the counts to zero. */
void tracer_forget(void);

/* Prints the counts, in lines of `LABEL copied BYTES` and `LABEL ran TIMES OFFSET LIBRARY`. */
void tracer_print(FILE *out, const char *label);
