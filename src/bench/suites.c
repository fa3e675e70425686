/* suites.c: the named sets of cells. None may name managed memory. */
#include "bench/sweep.h"

static const char *const quick[] = {
    "engine=cpu,gpu",
    "form=multi batch=1000",
    "form=single batch=1 depth=1 connections=1",
    "op=add",
    NULL,
};

/* The first line takes the base case's placement, which is how a user adds managed memory. */
static const char *const placements[] = {
    "engine=gpu writer=0,1M",
    "engine=gpu memory=mirror,pinned writer=0,1M",
    "engine=gpu memory=mirror gpu-memory=51% writer=0,1M",
    "engine=cpu writer=0,1M",
    NULL,
};

#define SIEVE_LINES(filter, share)                                                                 \
    filter " engine=gpu gpu-memory=0," share, filter " engine=cpu",                                \
        filter " engine=gpu memory=pinned"

static const char *const sieve[] = {
    SIEVE_LINES("kind=bloom error=1e-3", "51%"),
    "kind=bloom error=1e-3 present=0.9 engine=auto,cpu gpu-memory=51%",
    SIEVE_LINES("kind=bloom error=1e-6", "35%"),
    SIEVE_LINES("kind=cuckoo error=1e-8", "26%"),
    SIEVE_LINES("kind=static error=1e-6", "40%"),
    NULL,
};

static const char *const bystanders[] = {
    "neighbour=idle,keys,stall,flush,first-adds,exec,group,clear",
    NULL,
};

static const char *const text[] = {
    "keys=prose present=0.25 engine=auto,cpu",
    "keys=prose present=0.25 op=add-groups fsync=none,always",
    "op=add-groups present=0 fsync=none,always",
    "op=add-groups present=0.25",
    NULL,
};

static const char *const dedup[] = {
    "present=0.25 op=add corpus=plain,zstd,gzip",
    "present=0.25 corpus=plain,zstd",
    NULL,
};

/* A request has 256 KiB of bases, or else 64 KiB or 1 MiB. */
#define READS "keys=reads lend=off batch=209760 "

static const char *const reads[] = {
    READS "engine=gpu,cpu",
    "keys=reads lend=off engine=gpu batch=52440,838800",
    "keys=reads engine=gpu batch=838800",
    READS "engine=gpu gpu-memory=51%",
    NULL,
};

static const char *const all[] = {
    "engine=auto,cpu,gpu",
    "engine=auto,cpu,gpu batch=100,1000,8192",
    "batch=1,32768,65536,1048576",
    "lend=off",
    "batch=1024 depth=32",
    "depth=1,16",
    "batch=1000 connections=1,4,100,1000",
    "form=offsets,digests",
    "keys=20,url batch=32768",
    "op=groups",
    "present=0.5,1",
    "form=multi,single batch=1000 threads=0,1",
    "form=single batch=1 depth=1 connections=1 path=tcp,unix",
    "path=unix lend=on,off",
    "probe=on",
    "writer=1M",
    "fsync=always backup=off,on",
    "replica=on op=lookup,add",
    "tls=on",
    "path=library batch=1048576,16777216 client-threads=1 lend=on,off",
    "path=kernel",
    "gpu-memory=51%",
    "op=add fsync=none,no,always",
    "op=add restart=on",
    "op=add-groups",
    "op=add form=multi batch=1000",
    "kind=cuckoo size=1GiB op=lookup,add,delete",
    "kind=cuckoo size=1GiB form=multi batch=1000",
    "kind=cuckoo size=1GiB path=kernel present=0,1",
    "kind=static size=1GiB engine=auto,cpu",
    "kind=static size=1GiB path=kernel present=0,1",
    "kind=bloom,layered,windowed size=256MiB",
    "size=1MiB,1GiB engine=auto,cpu,gpu",
    "size=1GiB error=1e-6",
    "size=32GiB",
    NULL,
};

const char *const *const suite_lines[] = {[SUITE_QUICK] = quick, [SUITE_PLACEMENTS] = placements,
                                          [SUITE_SIEVE] = sieve, [SUITE_BYSTANDERS] = bystanders,
                                          [SUITE_TEXT] = text,   [SUITE_DEDUP] = dedup,
                                          [SUITE_READS] = reads, [SUITE_ALL] = all};
