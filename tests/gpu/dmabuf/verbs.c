/*
 * Gives Soft-RoCE a stand-in for dma-bufs. It is preloaded, and is what a program gets that opens
 * libibverbs. It maps the fake GPU's file, and registers those pages under the GPU's addresses.
 *
 *   FAKE_DMABUF_MOST  how many may be registered at once
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define ROOM 1024

/* For the cases. */
_Atomic int dmabufs_made, dmabufs_live;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_mr *regions[ROOM];
static int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

void *dlopen(const char *file, int flags)
{
    Dl_info own;
    if (file && !strcmp(file, "libibverbs.so.1") && dladdr(regions, &own))
        file = own.dli_fname;
    return NEXT(dlopen)(file, flags);
}

static void tell_the_gpu(const struct ibv_sge *written)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    driver = driver ?: dlopen("libamdhip64.so.6", RTLD_NOW | RTLD_NOLOAD);
    void (*tell)(uintptr_t, size_t) = dlsym(driver, "fake_gpu_hca_writes");
    tell(written->addr, written->length);
}

static int watch(struct ibv_qp *pair, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
    pthread_mutex_lock(&lock);
    for (struct ibv_send_wr *request = first; request; request = request->next)
        for (int i = 0; request->opcode == IBV_WR_RDMA_READ && i < dmabufs_live; i++)
            if (regions[i]->pd == pair->pd && regions[i]->lkey == request->sg_list->lkey)
                tell_the_gpu(request->sg_list);
    pthread_mutex_unlock(&lock);
    return post_send(pair, first, refused);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t length,
                                 uint64_t address, int descriptor, int access)
{
    const char *most = getenv("FAKE_DMABUF_MOST");
    if ((offset ^ address) % getpagesize() || access & IBV_ACCESS_ON_DEMAND)
        abort();
    if (dmabufs_live >= (most ? atoi(most) : ROOM)) {
        errno = ENOMEM;
        return NULL;
    }
    void *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor,
                       lseek(descriptor, 0, SEEK_CUR) + offset);
    struct ibv_mr *region = ibv_reg_mr_iova2(domain, pages, length, address, access);
    if (!region)
        abort();
    munmap(pages, length);

    pthread_mutex_lock(&lock);
    regions[dmabufs_live++] = region;
    dmabufs_made++;
    if (domain->context->ops.post_send != watch) {
        post_send = domain->context->ops.post_send;
        domain->context->ops.post_send = watch;
    }
    pthread_mutex_unlock(&lock);
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < dmabufs_live; i++)
        if (regions[i] == region)
            regions[i] = regions[--dmabufs_live];
    pthread_mutex_unlock(&lock);
    return NEXT(ibv_dereg_mr)(region);
}
