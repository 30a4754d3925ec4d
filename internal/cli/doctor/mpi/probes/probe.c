/* Tries each kind of MPI exchange, and says what it is about to try, so that a hang has a name.
 * probe.py prints the same lines, and probe.go reads them.
 *
 * With the argument "threads" it tries only those. That is a run of its own because asking for
 * threads can make an MPI choose another transport than most programs get. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL = 8, LARGE = 4 << 20, THREADS = 2 };
static const double TIMING_SECONDS = 0.15;

static int rank = -1, size;

static void say(const char *key, const char *value) {
    printf("sortie-probe %d %s %.*s\n", rank, key, (int)strcspn(value, "\n"), value);
    fflush(stdout);
}

static void say_number(const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%g", value);
    say(key, text);
}

static void check(int holds, const char *fault) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s\n", rank, fault);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static char *allocate(int bytes, int filling) {
    char *memory = (char *)malloc(bytes);
    check(memory != NULL, "out of memory");
    return (char *)memset(memory, filling, bytes);
}

/* Sends to both neighbours on a ring, so that every rank sends and receives in both directions. */
static void exchange(int bytes, int tag) {
    char *sent = allocate(bytes, rank + 1), *received = allocate(bytes, 0);
    int shift;
    for (shift = -1; shift <= 1; shift += 2) {
        int to = (rank + size + shift) % size, from = (rank + size - shift) % size;
        MPI_Sendrecv(sent, bytes, MPI_BYTE, to, tag, received, bytes, MPI_BYTE, from, tag,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check(received[0] == (char)(from + 1) && memcmp(received, received + 1, bytes - 1) == 0,
              "a message arrived damaged");
    }
    free(sent);
    free(received);
}

static void join_halves(void) {
    MPI_Comm half, across, merged;
    int upper = rank >= size / 2, one = 1, count = 0;
    MPI_Comm_split(MPI_COMM_WORLD, upper, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, upper ? 0 : size / 2, 0, &across);
    MPI_Intercomm_merge(across, upper, &merged);
    MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, merged);
    check(count == size, "a sum came out wrong");
    MPI_Comm_free(&merged);
    MPI_Comm_free(&across);
    MPI_Comm_free(&half);
}

/* Returns, on rank 0, the best one-way time to rank 1. It is bounded by time and not by a count, so a
 * slow machine takes no longer. The first byte says whether another round follows. */
static double time_messages(int bytes) {
    char *message = allocate(bytes, 1);
    double best = 1e9, first = MPI_Wtime();
    int round;
    for (round = 0; rank < 2 && message[0]; round++) {
        double began = MPI_Wtime(), took;
        if (rank == 0) {
            message[0] = round < 1 || began - first < TIMING_SECONDS;
            MPI_Send(message, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        }
        MPI_Recv(message, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(message, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        took = (MPI_Wtime() - began) / 2;
        if (took > 0 && took < best) best = took;
    }
    free(message);
    return best;
}

static void try_messages(void) {
    MPI_Request barrier;
    double small, large;
    int done = 0;
    say("stage", "small");
    exchange(SMALL, 0);
    say("stage", "large");
    exchange(LARGE, 0);
    say("stage", "barrier");
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    while (!done) MPI_Test(&barrier, &done, MPI_STATUS_IGNORE);
    say("stage", "intercomm");
    join_halves();
    say("stage", "timing");
    small = time_messages(SMALL);
    large = time_messages(LARGE);
    if (rank == 0) {
        say_number("latency", small);
        say_number("bandwidth", LARGE / large);
    }
}

static void *exchange_in_thread(void *tag) {
    exchange(SMALL, *(int *)tag);
    return NULL;
}

static void try_threads(void) {
    pthread_t threads[THREADS];
    int tags[THREADS], i;
    say("stage", "threads");
    for (i = 0; i < THREADS; i++) {
        tags[i] = i + 1;
        check(pthread_create(&threads[i], NULL, exchange_in_thread, &tags[i]) == 0, "cannot start a thread");
    }
    for (i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char **argv) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int threaded = argc > 1 && strcmp(argv[1], "threads") == 0, length, provided = MPI_THREAD_SINGLE;
    const char *device;

    MPI_Get_library_version(library, &length);
    say("library", library);
    if ((device = strstr(library, "MPICH Device:"))) say("device", device);
    if (threaded) {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    } else {
        MPI_Init(&argc, &argv);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    say_number("size", size);
    if (size > 1 && !threaded) {
        try_messages();
    } else if (size > 1 && provided == MPI_THREAD_MULTIPLE) {
        try_threads();
    } else {
        say("threadless", "");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    say("stage", "finalize");
    MPI_Finalize();
    return 0;
}
