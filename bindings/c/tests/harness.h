// Checks, and ranks that are threads of this process.
#pragma once

#include <allfold.h>
#include <string.h>

enum { RANKS = 3 };

#define I32 ALLFOLD_DTYPE_I32
#define SUM ALLFOLD_OP_SUM

#define CHECK(claim) ((claim) ? (void)0 : fail(__FILE__, __LINE__, #claim))
#define OK(call) CHECK((call) == ALLFOLD_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(allfold_error_message(), words))
#define REFUSED(call, words) FAILS(call, ALLFOLD_REFUSED, words)
#define HOLDS(array, ...) \
    CHECK(!memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})))
#define RUN(test) (announce(#test), test())
#define RUN_IN_GROUP(test) (announce(#test), in_group(test))

_Noreturn void fail(const char *file, int line, const char *claim);
void announce(const char *test);

// Whether the last failure involves this rank, and no other.
bool blames(int rank);

// Settings, and a device with them, that stay on loopback.
allfold_options *local_options(void);
allfold_device *local_device(void);

// Runs `body` on RANKS threads.
void on_threads(void (*body)(void *shared, int rank), void *shared);
// Waits until all of those threads have called it, without the library's help.
void meet(void);
// Runs `test` on each rank of a new group, which meets in `store` or else in memory.
void in_store(allfold_store *store, void (*test)(allfold_context *, int rank));
void in_group(void (*test)(allfold_context *, int rank));

// Fails unless an all-reduce gives the right sum.
void check_usable(allfold_context *context, int rank);

void test_collectives(void);
void test_diagnostics(void);
void test_groups(void);
void test_messages(void);
void test_precision(void);
void test_refusals(void);
void test_setup(void);
void test_callbacks(void);
void test_windows(void);
