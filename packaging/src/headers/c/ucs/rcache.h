/** For `printf`: the rights in a set of `PROT_READ` and `PROT_WRITE`, as in `r-`. */
#define UCS_RCACHE_PROT_FMT "%c%c"
#define UCS_RCACHE_PROT_ARG(prot) "-r"[!!((prot) & PROT_READ)], "-w"[!!((prot) & PROT_WRITE)]
