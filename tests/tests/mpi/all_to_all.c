/* A checked all-to-all at several sizes, of plain words and of a derived datatype. */
#include "checked.h"

/* `count` words that lie `stride` words apart, with room for the gap after the last. */
static MPI_Datatype strided(size_t count, size_t stride)
{
    MPI_Datatype vector, padded;
    MPI_Type_vector(count, 1, stride, MPI_UINT32_T, &vector);
    MPI_Type_create_resized(vector, 0, count * stride * sizeof(uint32_t), &padded);
    MPI_Type_commit(&padded);
    MPI_Type_free(&vector);
    return padded;
}

static void exchange(size_t count, size_t send_stride, size_t receive_stride)
{
    uint32_t *outgoing = calloc(ranks * count * send_stride, sizeof *outgoing);
    uint32_t *incoming = calloc(ranks * count * receive_stride, sizeof *incoming);
    for (size_t i = 0; i < ranks * count; i++)
        outgoing[i * send_stride] = word(rank, i / count, count + i % count);

    MPI_Datatype send_type = strided(count, send_stride);
    MPI_Datatype receive_type = strided(count, receive_stride);
    if (send_stride == 1 && receive_stride == 1)
        MPI_Alltoall(outgoing, count, MPI_UINT32_T, incoming, count, MPI_UINT32_T, MPI_COMM_WORLD);
    else
        MPI_Alltoall(outgoing, 1, send_type, incoming, 1, receive_type, MPI_COMM_WORLD);

    for (size_t i = 0; i < ranks * count; i++) {
        expect(incoming[i * receive_stride], word(i / count, rank, count + i % count), "data", i);
        for (size_t gap = 1; gap < receive_stride; gap++)
            expect(incoming[i * receive_stride + gap], 0, "gap", i);
    }
    verified += (ranks - 1) * count * sizeof *incoming;

    MPI_Type_free(&send_type);
    MPI_Type_free(&receive_type);
    free(outgoing);
    free(incoming);
}

int main(int argc, char **argv)
{
    static const size_t counts[] = {1, 13, 1000, 20011, 262147};
    start(&argc, &argv);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        exchange(counts[i], 1, 1);
        exchange(counts[i], 3, 2);
    }
    return finish();
}
