// Collectives in place, on datatypes whose data does not start at the buffer's address.
#include "harness.h"

enum { MOST_RANKS = 4, ROOM = 64, UNTOUCHED = -1 };

// An item is one int. Item `i` lies at index `first + i * step` of the buffer.
static struct {
    MPI_Datatype type;
    int first, step;
} shape;

static int memory[2 * ROOM], *const buffer = memory + ROOM;

static int *item(int index) { return &buffer[shape.first + index * shape.step]; }

// Item `i` is `base + i * slope` for each of the first `count`, and nothing else has been written.
static void check_and_clear(int count, int base, int slope) {
    for (int i = 0; i < count; i++) {
        CHECK(*item(i) == base + i * slope);
        *item(i) = UNTOUCHED;
    }
    for (int i = 0; i < LENGTH(memory); i++) CHECK(memory[i] == UNTOUCHED);
}

static void fill(int count, int base, int slope) {
    for (int i = 0; i < count; i++) *item(i) = base + i * slope;
}

static void add(void *first, void *second, int *count, MPI_Datatype *type) {
    CHECK(*type == shape.type);
    for (int i = 0, at = shape.first; i < *count; i++, at += shape.step) ((int *)second)[at] += ((int *)first)[at];
}

static void move_in_place(void) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = shape.type, none = MPI_DATATYPE_NULL;
    int ones[MOST_RANKS], reversed[MOST_RANKS], own = 10 + rank, is_root = rank == 1;
    for (int i = 0; i < size; i++) ones[i] = 1, reversed[i] = size - 1 - i;

    if (is_root) fill(3, 5, 2);
    MPI_Bcast(buffer, 3, type, 1, world);
    check_and_clear(3, 5, 2);

    *item(rank) = own;
    MPI_Allgather(MPI_IN_PLACE, 0, none, buffer, 1, type, world);
    check_and_clear(size, 10, 1);
    *item(reversed[rank]) = own;
    MPI_Allgatherv(MPI_IN_PLACE, 0, none, buffer, ones, reversed, type, world);
    check_and_clear(size, 9 + size, -1);

    if (is_root) *item(rank) = own;
    MPI_Gather(is_root ? MPI_IN_PLACE : &own, 1, MPI_INT, buffer, 1, type, 1, world);
    MPI_Scatter(buffer, 1, type, is_root ? MPI_IN_PLACE : &own, 1, MPI_INT, 1, world);
    CHECK(own == 10 + rank);
    MPI_Scatterv(buffer, ones, reversed, type, is_root ? MPI_IN_PLACE : &own, 1, MPI_INT, 1, world);
    CHECK(own == 10 + (is_root ? rank : reversed[rank]));
    check_and_clear(is_root ? size : 0, 10, 1);
    own = 10 + rank;
    if (is_root) *item(reversed[rank]) = own;
    MPI_Gatherv(is_root ? MPI_IN_PLACE : &own, 1, MPI_INT, buffer, ones, reversed, type, 1, world);
    check_and_clear(is_root ? size : 0, 9 + size, -1);

    fill(size, 10 * rank, 1);
    MPI_Alltoall(MPI_IN_PLACE, 0, none, buffer, 1, type, world);
    check_and_clear(size, rank, 10);
    fill(size, 10 * rank, 1);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, none, buffer, ones, reversed, type, world);
    check_and_clear(size, 10 * (size - 1) + reversed[rank], -10);

    fill(3, rank, 7);
    MPI_Sendrecv_replace(buffer, 3, type, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
    check_and_clear(3, previous, 7);
}

static void reduce_in_place(MPI_Op op) {
    MPI_Comm world = MPI_COMM_WORLD;
    int all = size * (size - 1) / 2, lower = rank * (rank - 1) / 2;

    fill(3, rank, 1);
    MPI_Allreduce(MPI_IN_PLACE, buffer, 3, shape.type, op, world);
    check_and_clear(3, all, size);
    fill(3, rank, 1);
    MPI_Reduce(rank == 1 ? MPI_IN_PLACE : buffer, rank == 1 ? buffer : NULL, 3, shape.type, op, 1, world);
    check_and_clear(3, rank == 1 ? all : rank, rank == 1 ? size : 1);
    fill(3, rank, 1);
    MPI_Scan(MPI_IN_PLACE, buffer, 3, shape.type, op, world);
    check_and_clear(3, lower + rank, rank + 1);
    fill(3, rank, 1);
    MPI_Exscan(MPI_IN_PLACE, buffer, 3, shape.type, op, world);
    check_and_clear(3, lower, rank ? rank : 1);

    // Rank `r` gets `r` items. What follows them in the buffer is undefined.
    fill(all, rank, 1);
    MPI_Reduce_scatter(MPI_IN_PLACE, buffer, (int[MOST_RANKS]){0, 1, 2, 3}, shape.type, op, world);
    for (int i = rank; i < all; i++) *item(i) = UNTOUCHED;
    check_and_clear(rank, all + lower * size, size);
}

void in_place_with_lower_bounds(void) {
    CHECK(size <= MOST_RANKS);
    for (int i = 0; i < LENGTH(memory); i++) memory[i] = UNTOUCHED;
    int firsts[] = {0, 3, -5}, steps[] = {1, 2};
    for (int i = 0; i < LENGTH(firsts) * LENGTH(steps); i++) {
        MPI_Datatype shifted;
        MPI_Op op;
        shape.first = firsts[i / LENGTH(steps)];
        shape.step = steps[i % LENGTH(steps)];
        MPI_Type_create_indexed_block(1, 1, &shape.first, MPI_INT, &shifted);
        MPI_Type_create_resized(shifted, shape.first * (MPI_Aint)sizeof(int), shape.step * sizeof(int), &shape.type);
        MPI_Type_commit(&shape.type);
        move_in_place();
        for (int commutes = 0; commutes < 2; commutes++) {
            MPI_Op_create(add, commutes, &op);
            reduce_in_place(op);
            MPI_Op_free(&op);
        }
        MPI_Type_free(&shifted);
        MPI_Type_free(&shape.type);
    }
}
