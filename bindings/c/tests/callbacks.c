// Meeting through the caller's own store or all-gather.

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "harness.h"

// Numbers are kept apart from values, as a store is free to do.
struct entry { char key[256]; void *value; size_t length; int64_t number; struct entry *next; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static struct entry **find(void *table, const char *key) {
    struct entry **place = table;
    while (*place && strcmp((*place)->key, key)) place = &(*place)->next;
    return place;
}

static struct entry *put(void *table, const char *key, const void *value, size_t length) {
    struct entry **place = find(table, key);
    CHECK(strlen(key) < sizeof (*place)->key);
    if (!*place) strcpy((*place = calloc(1, sizeof **place))->key, key);
    (*place)->value = memcpy(realloc((*place)->value, length + 1), value, length);
    (*place)->length = length;
    pthread_cond_broadcast(&changed);
    return *place;
}

static int unlock_with(const struct entry *entry, allfold_reply *reply) {
    if (entry) OK(allfold_reply_set(reply, entry->value, entry->length));
    return pthread_mutex_unlock(&lock);
}

static int set(void *table, const char *key, const void *value, size_t length, allfold_reply *reply) {
    pthread_mutex_lock(&lock);
    put(table, key, value, length);
    return unlock_with(NULL, reply);
}

static int get(void *table, const char *key, allfold_reply *reply) {
    pthread_mutex_lock(&lock);
    return unlock_with(*find(table, key), reply);
}

static int wait_for(void *table, const char *key, double seconds, bool *found, allfold_reply *reply) {
    struct timespec end = {time(NULL) + 1 + (time_t)(seconds < 60 ? seconds : 60), 0};
    pthread_mutex_lock(&lock);
    while (!*find(table, key) && seconds > 0 && !pthread_cond_timedwait(&changed, &lock, &end)) {}
    *found = *find(table, key);
    return unlock_with(NULL, reply);
}

static int add(void *table, const char *key, int64_t amount, int64_t *sum, allfold_reply *reply) {
    pthread_mutex_lock(&lock);
    *sum = put(table, key, "", 0)->number += amount;
    return unlock_with(NULL, reply);
}

static int compare_set(void *table, const char *key, const void *expected, size_t expected_length,
                       const void *desired, size_t desired_length, allfold_reply *reply) {
    pthread_mutex_lock(&lock);
    struct entry *entry = *find(table, key);
    if ((entry ? entry->length : 0) == expected_length && (!entry || !memcmp(entry->value, expected, expected_length)))
        entry = put(table, key, desired, desired_length);
    return unlock_with(entry, reply);
}

static int erase(void *table, const char *key, bool *existed, allfold_reply *reply) {
    pthread_mutex_lock(&lock);
    struct entry **place = find(table, key), *entry = *place;
    if ((*existed = entry)) {
        *place = entry->next;
        free(entry->value);
        free(entry);
    }
    return unlock_with(NULL, reply);
}

static int releases;

static void release(void *table) {
    bool existed;
    for (struct entry **first = table; *first;) erase(table, (*first)->key, &existed, NULL);
    releases++;
}

static const allfold_store_callbacks TABLE = {
    .size = sizeof TABLE, .set = set, .get = get, .wait = wait_for, .add = add,
    .compare_set = compare_set, .erase = erase, .release = release, .local_address = "127.0.0.1",
};

static void ranks_meet_in_a_store_of_callbacks(void) {
    struct entry *table = NULL;
    allfold_store *store;
    OK(allfold_store_from_callbacks(&TABLE, &table, &store));
    in_store(store, check_usable);
    CHECK(releases == 0);
    allfold_store_free(store);
    CHECK(releases == 1);
}

static int broken_wait(void *table, const char *key, double seconds, bool *found, allfold_reply *reply) {
    (void)table, (void)key, (void)seconds, (void)found;
    allfold_reply_set(reply, "disk on fire", 12);
    return 5;
}

static void callbacks_are_checked_and_may_fail(void) {
    struct { allfold_store_callbacks known; void *later; } all = {TABLE, &all};
    struct entry *table = NULL;
    allfold_store *store;
    allfold_context *context;
    releases = 0;
    all.known.size = 0;
    REFUSED(allfold_store_from_callbacks(&all.known, &table, &store), "`callbacks->size` is 0");
    all.known.size = sizeof all;
    REFUSED(allfold_store_from_callbacks(&all.known, &table, &store), "later version");
    all.later = NULL;
    all.known.get = NULL;
    REFUSED(allfold_store_from_callbacks(&all.known, &table, &store), "`callbacks->get` is null");
    CHECK(releases == 0);

    all.known.get = get;
    all.known.wait = broken_wait;
    allfold_device *device = local_device();
    OK(allfold_store_from_callbacks(&all.known, &table, &store));
    FAILS(allfold_context_connect(store, device, 0, 2, &context), ALLFOLD_STORE_FAILED, "`wait` failed: disk on fire");
    allfold_store_free(store);
    allfold_device_free(device);
}

static int through_context(void *outer, const void *input, void *output, size_t length, allfold_reply *reply) {
    (void)reply;
    return allfold_all_gather(outer, input, output, length, ALLFOLD_DTYPE_U8, NULL);
}

static void ranks_meet_through_an_all_gather(allfold_context *outer, int rank) {
    allfold_device *device = local_device();
    allfold_context *inner;
    FAILS(allfold_context_from_all_gather(through_context, NULL, device, rank, RANKS, &inner),
          ALLFOLD_RENDEZVOUS_FAILED, "`all_gather` returned 1");
    OK(allfold_context_from_all_gather(through_context, outer, device, rank, RANKS, &inner));
    allfold_device_free(device);
    check_usable(inner, rank);
    allfold_context_free(inner);
}

void test_callbacks(void) {
    RUN(ranks_meet_in_a_store_of_callbacks);
    RUN(callbacks_are_checked_and_may_fail);
    RUN_IN_GROUP(ranks_meet_through_an_all_gather);
}
