#include "harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *file, int line, const char *claim) {
    fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, claim, allfold_error_message());
    fflush(stderr);
    _Exit(EXIT_FAILURE);
}

void announce(const char *test) {
    printf("test %s\n", test);
    fflush(stdout);
}

bool blames(int rank) {
    size_t count;
    const int *ranks = allfold_error_ranks(&count);
    return count == 1 && ranks[0] == rank;
}

allfold_options *local_options(void) {
    allfold_options *options;
    OK(allfold_options_create(&options));
    OK(allfold_options_set(options, "ALLFOLD_INTERFACE", "127.0.0.1"));
    OK(allfold_options_set(options, " Timeout ", "1min"));
    return options;
}

allfold_device *local_device(void) {
    allfold_options *options = local_options();
    allfold_device *device;
    OK(allfold_device_create(options, &device));
    allfold_options_free(options);
    return device;
}

struct thread {
    pthread_t id;
    void (*body)(void *, int);
    void *shared;
    int rank;
};

static void *start(void *argument) {
    struct thread *thread = argument;
    thread->body(thread->shared, thread->rank);
    return NULL;
}

void on_threads(void (*body)(void *, int), void *shared) {
    struct thread threads[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        threads[rank] = (struct thread){.body = body, .shared = shared, .rank = rank};
        CHECK(!pthread_create(&threads[rank].id, NULL, start, &threads[rank]));
    }
    for (int rank = 0; rank < RANKS; rank++) CHECK(!pthread_join(threads[rank].id, NULL));
}

void meet(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
    static int arrivals;
    pthread_mutex_lock(&lock);
    int round = arrivals++ / RANKS;
    pthread_cond_broadcast(&changed);
    while (arrivals / RANKS == round) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

struct group {
    allfold_store *store;
    void (*test)(allfold_context *, int);
};

static void member(void *shared, int rank) {
    struct group *group = shared;
    allfold_device *device = local_device();
    allfold_context *context;
    OK(allfold_context_connect(group->store, device, rank, RANKS, &context));
    allfold_device_free(device);
    group->test(context, rank);
    allfold_context_free(context);
}

void in_store(allfold_store *store, void (*test)(allfold_context *, int)) {
    on_threads(member, &(struct group){store, test});
}

void in_group(void (*test)(allfold_context *, int)) {
    allfold_store *store;
    OK(allfold_store_in_memory(&store));
    in_store(store, test);
    allfold_store_free(store);
}

void check_usable(allfold_context *context, int rank) {
    int32_t bits = 1 << rank;
    CHECK(allfold_rank(context) == rank);
    OK(allfold_all_reduce(context, &bits, &bits, 1, I32, SUM, NULL));
    CHECK(bits == (1 << allfold_size(context)) - 1);
}
