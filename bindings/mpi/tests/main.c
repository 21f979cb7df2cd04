// Runs the tests that its arguments name, in one job. .ci/mpi says which need a job of their own.
#include <unistd.h>

#include "harness.h"

#define TESTS(X)                                                                                      \
    X(truncation) X(freed_requests) X(probing_a_rank_that_has_freed) X(cancellation) X(large_exchanges) \
    X(locations) X(order_of_operands) X(long_doubles) X(logical_operations) X(misaligned_buffers)       \
    X(persistent_collectives_in_any_order) X(threads) X(layouts) X(typed_messages) X(grids)             \
    X(constants) X(trampoline) X(unsupported) X(bad_arguments) X(no_allocation) X(mismatch)             \
    X(external32) X(replacing_after_arrival) X(one_large_item) X(profiling)                             \
    X(in_place_with_lower_bounds) X(refusal_on_one_rank) X(truncation_among_receives)                   \
    X(freed_keys) X(info_strings) X(bound_markers) X(sends_to_nobody)                                   \
    X(dead_rank) X(early_finalize) X(fatal_error) X(aborting)

#define DECLARE(name) void name(void);
#define ENTRY(name) {#name, name},
TESTS(DECLARE)

static const struct {
    const char *name;
    void (*run)(void);
} tests[] = {TESTS(ENTRY)};

int rank, size, next, previous;

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, rank, what);
    _exit(99);
}

void check_error(const char *file, int line, int code, int class, const char **parts) {
    char text[MPI_MAX_ERROR_STRING];
    int length, actual;
    MPI_Error_string(code, text, &length);
    MPI_Error_class(code, &actual);
    if (actual != class) fail(file, line, text);
    for (; *parts; parts++)
        if (!strstr(text, *parts)) fail(file, line, text);
}

uint64_t random_bits(void) {
    static uint64_t state = 88172645463325252u;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

int random_below(int limit) { return (random_bits() >> 20) % limit; }

MPI_Comm returning_errors(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    return comm;
}

int main(int argc, char **argv) {
    int provided, is_finalized;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    CHECK(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    for (int argument = 1; argument < argc; argument++) {
        int index = 0;
        while (strcmp(tests[index].name, argv[argument]))
            if (++index == LENGTH(tests)) fail(__FILE__, __LINE__, "there is no such test");
        tests[index].run();
    }
    MPI_Finalize();
    MPI_Finalized(&is_finalized);
    CHECK(is_finalized);
    return 0;
}
