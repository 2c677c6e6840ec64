/* Many local processes, each with a worker. They may outnumber the CPUs. */
#ifndef JOB_H
#define JOB_H

#include "../session.h"

#define MAX_RANKS 256

extern int rank;

/* Forks, opens a session in each process and publishes its address. */
void start_job(int ranks);
void end_job(void);
const void *address_of(int rank);

/* These progress the worker while they wait, and take naps if there are more than two ranks. */
void wait_for(void *request);
void barrier(void);
double mean_of_ranks(double mine);

/* Rank 0 calls `measure` while the others sleep. */
double alone(double (*measure)(void));

/* In one process, times calls on one endpoint while this many other peers have work outstanding. */
void time_beside_others(int peers, void (*print)(const char *name, double nanoseconds));

#endif
