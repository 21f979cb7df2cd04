// Every collective gives the right elements, blocking and not, and writes nothing past them.

#include <stdatomic.h>

#include "harness.h"

static bool use_requests;
static _Thread_local allfold_request *request;

#define R (use_requests ? &request : NULL)
#define DO(call) (memset(out, -1, sizeof out), OK(call), finish())

static void finish(void) {
    CHECK((request != NULL) == use_requests);
    if (request) OK(allfold_request_wait(request));
    allfold_request_free(request);
    request = NULL;
}

static const size_t UNEVEN[RANKS] = {2, 0, 1};

static void reductions(allfold_context *c, int r) {
    const int32_t in[] = {r + 1, r + 10, r + 20, r + 30, r + 40, r + 50};
    int32_t out[8], data[] = {r + 1, r + 10};
    DO(allfold_all_reduce(c, in, out, 2, I32, SUM, R));
    HOLDS(out, 6, 33, -1);
    DO(allfold_all_reduce(c, data, data, 1, I32, SUM, R));
    HOLDS(data, 6, r + 10);
    DO(allfold_all_reduce(c, NULL, NULL, 0, I32, SUM, R));
    DO(allfold_reduce(c, in, r == 1 ? out : NULL, 2, I32, SUM, 1, R));
    if (r == 1) HOLDS(out, 6, 33, -1);
    DO(allfold_reduce(c, data, data, 2, I32, SUM, 2, R));
    HOLDS(data, r == 2 ? 18 : 6, r == 2 ? 33 : r + 10);
    DO(allfold_reduce_scatter(c, in, out, 2, I32, SUM, R));
    HOLDS(out, r ? 60 * r + 3 : 6, 60 * r + 33, -1);
    DO(allfold_reduce_scatter_uneven(c, in, UNEVEN, out, I32, SUM, R));
    HOLDS(out, r == 0 ? 6 : r == 1 ? -1 : 63, r == 0 ? 33 : -1, -1);

    int32_t inclusive = r + 1, exclusive = r + 1;
    DO(allfold_scan(c, &inclusive, 1, I32, SUM, R));
    DO(allfold_exclusive_scan(c, &exclusive, 1, I32, SUM, R));
    CHECK(inclusive == (r + 1) * (r + 2) / 2 && exclusive == (r == 2 ? 3 : 1));

    int32_t many[] = {r, 2 * r, 7, 3 * r};
    DO(allfold_all_reduce_many(c, (void *[]){many + 3, NULL, many}, (size_t[]){1, 0, 2}, 3, I32, SUM, R));
    HOLDS(many, 3, 6, 7, 9);
}

static void movement(allfold_context *c, int r) {
    const int32_t b = 10 * r, in[] = {b, b + 1, b + 2, b + 3, b + 4, b + 5};
    int32_t out[8], data[] = {r, r, r};
    DO(allfold_barrier(c, R));
    DO(allfold_all_gather(c, data + r, data, 1, I32, R));
    HOLDS(data, 0, 1, 2);
    data[0] = data[1] = data[2] = r;
    DO(allfold_broadcast(c, data, 2, I32, 1, R));
    HOLDS(data, 1, 1, r);
    DO(allfold_all_gather(c, in, out, 2, I32, R));
    HOLDS(out, 0, 1, 10, 11, 20, 21, -1);
    DO(allfold_all_gather_uneven(c, in, out, UNEVEN, I32, R));
    HOLDS(out, 0, 1, 20, -1);
    DO(allfold_gather(c, in, r == 2 ? out : NULL, 2, I32, 2, R));
    if (r == 2) HOLDS(out, 0, 1, 10, 11, 20, 21, -1);
    DO(allfold_gather_uneven(c, in, UNEVEN[r], r == 1 ? out : NULL, r == 1 ? UNEVEN : NULL, I32, 1, R));
    if (r == 1) HOLDS(out, 0, 1, 20, -1);
    DO(allfold_scatter(c, r == 1 ? in : NULL, out, 2, I32, 1, R));
    HOLDS(out, 10 + 2 * r, 11 + 2 * r, -1);
    DO(allfold_scatter_uneven(c, r == 2 ? in : NULL, r == 2 ? UNEVEN : NULL, out, UNEVEN[r], I32, 2, R));
    HOLDS(out, r == 0 ? 20 : r == 1 ? -1 : 22, r == 0 ? 21 : -1, -1);
    DO(allfold_all_to_all(c, in, out, 2, I32, R));
    HOLDS(out, 2 * r, 2 * r + 1, 2 * r + 10, 2 * r + 11, 2 * r + 20, 2 * r + 21, -1);
    const size_t received[] = {UNEVEN[r], UNEVEN[r], UNEVEN[r]};
    DO(allfold_all_to_all_uneven(c, in, UNEVEN, out, received, I32, R));
    if (r == 0) HOLDS(out, 0, 1, 10, 11, 20, 21, -1);
    if (r == 1) HOLDS(out, -1);
    if (r == 2) HOLDS(out, 2, 12, 22, -1);
}

static bool is_string(const allfold_bytes *list, size_t index, const char *text) {
    size_t length;
    const void *data = allfold_bytes_get(list, index, &length);
    return data && length == strlen(text) && !memcmp(data, text, length);
}

static void byte_strings(allfold_context *c, int r) {
    const char *words[] = {"one", "", "three"};
    allfold_bytes *list;
    OK(allfold_all_gather_bytes(c, words[r], strlen(words[r]), &list, R));
    finish();
    CHECK(allfold_bytes_count(list) == RANKS);
    for (int i = 0; i < RANKS; i++) CHECK(is_string(list, i, words[i]));
    CHECK(!is_string(list, RANKS, "") && strstr(allfold_error_message(), "`index` is 3"));
    allfold_bytes_free(list);

    OK(allfold_broadcast_bytes(c, r == 2 ? words[2] : NULL, 5, 2, &list, R));
    finish();
    CHECK(allfold_bytes_count(list) == 1 && is_string(list, 0, "three"));
    allfold_bytes_free(list);
}

static void each_built_in_op(allfold_context *c, int r) {
    const int32_t in[] = {7, 13, 22}, expected[] = {42, 2002, 7, 22, 14, 4, 31, 28};
    const allfold_op ops[] = {SUM, ALLFOLD_OP_PRODUCT, ALLFOLD_OP_MIN, ALLFOLD_OP_MAX, ALLFOLD_OP_AVERAGE,
                              ALLFOLD_OP_BIT_AND, ALLFOLD_OP_BIT_OR, ALLFOLD_OP_BIT_XOR};
    for (int i = 0; i < 8; i++) {
        int32_t out;
        CHECK(ops[i] == i + 1);
        OK(allfold_all_reduce(c, in + r, &out, 1, I32, ops[i], NULL));
        CHECK(out == expected[i]);
    }
}

static void each_dtype(allfold_context *c, int r) {
    // The bits of -1 or all ones, and of three times that. The order fixes each dtype's number.
    const struct { const char *name; size_t size; uint64_t one, three; } rows[] = {
        {"float32", 4, 0xbf800000, 0xc0400000}, {"f64", 8, 0xbff0000000000000, 0xc008000000000000},
        {"half", 2, 0xbc00, 0xc200}, {"BF16", 2, 0xbf80, 0xc040},
        {"i8", 1, 0xff, 0xfd}, {"i16", 2, 0xffff, 0xfffd}, {"i32", 4, 0xffffffff, 0xfffffffd}, {"i64", 8, -1, -3},
        {"u8", 1, 0xff, 0xfd}, {"u16", 2, 0xffff, 0xfffd}, {"u32", 4, 0xffffffff, 0xfffffffd}, {"u64", 8, -1, -3},
        {"bool", 1, 1, 1}, {"e4m3", 1, 0xb8, 0xc4}, {"e5m2", 1, 0xbc, 0xc2},
    };
    (void)r;
    for (int i = 0; i < 15; i++) {
        allfold_dtype dtype;
        uint64_t out = 0;
        OK(allfold_dtype_parse(rows[i].name, &dtype));
        CHECK(dtype == i + 1 && allfold_dtype_size(dtype) == rows[i].size);
        OK(allfold_all_reduce(c, &rows[i].one, &out, 1, dtype, SUM, NULL));
        CHECK(out == rows[i].three);
    }
}

struct modulus { int32_t value; atomic_int releases; };

static void add_modulo(void *user, void *left, const void *right, size_t count) {
    int32_t *sums = left, modulus = ((struct modulus *)user)->value;
    for (size_t i = 0; i < count; i++) sums[i] = (sums[i] + ((const int32_t *)right)[i]) % modulus;
}

static void release(void *user) { ((struct modulus *)user)->releases++; }

static struct modulus moduli[RANKS] = {{.value = 10}, {.value = 10}, {.value = 10}};

static void own_ops(allfold_context *c, int r) {
    allfold_op op;
    int32_t data[] = {r + 4, 9};
    float weighted = 2;
    OK(allfold_op_create(I32, add_modulo, &moduli[r], release, &op));
    REFUSED(allfold_all_reduce(c, data, data, 1, ALLFOLD_DTYPE_F32, op, NULL), "f32");
    OK(allfold_all_reduce(c, data, data, 2, I32, op, &request));
    CHECK(moduli[r].releases == 0);
    allfold_op_free(op);
    OK(allfold_request_wait(request));
    allfold_request_free(request);
    HOLDS(data, 5, 7);
    REFUSED(allfold_all_reduce(c, data, data, 2, I32, op, NULL), "has been freed");

    OK(allfold_op_premultiplied_sum(r + 0.5, &op));
    OK(allfold_all_reduce(c, &weighted, &weighted, 1, ALLFOLD_DTYPE_F32, op, NULL));
    CHECK(weighted == 9);
    allfold_op_free(op);
}

void test_collectives(void) {
    for (int round = 0; round < 2; round++) {
        use_requests = round;
        RUN_IN_GROUP(reductions);
        RUN_IN_GROUP(movement);
        RUN_IN_GROUP(byte_strings);
    }
    RUN_IN_GROUP(each_built_in_op);
    RUN_IN_GROUP(each_dtype);
    RUN_IN_GROUP(own_ops);
    for (int rank = 0; rank < RANKS; rank++) CHECK(moduli[rank].releases == 1);
}
