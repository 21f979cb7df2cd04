#pragma once
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// In MPI_COMM_WORLD.
extern int rank, size, next, previous;

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
// The call returns an error of that class, whose text has each of the parts.
#define FAILS(call, class, ...) check_error(__FILE__, __LINE__, call, class, (const char *[]){__VA_ARGS__, NULL})
#define LENGTH(array) (int)(sizeof(array) / sizeof *(array))

void fail(const char *file, int line, const char *what);
void check_error(const char *file, int line, int code, int class, const char **parts);

// The same sequence on every rank and in every run.
uint64_t random_bits(void);
int random_below(int limit);

// A duplicate of MPI_COMM_WORLD whose errors are returned.
MPI_Comm returning_errors(void);
