"""A Dask cluster of two worker processes, which pass arrays to each other and to the client."""

import numpy as np
import ucxx
from distributed import Client, LocalCluster

WORDS = [1, 1000, 500_000]


def main():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(protocol="ucx", **options) as cluster, Client(cluster) as client:
        first, second = client.scheduler_info()["workers"]
        for words in WORDS:
            made = client.submit(np.arange, words, workers=first)
            doubled = client.submit(np.multiply, made, 2, workers=second).result()
            assert np.array_equal(doubled, 2 * np.arange(words))
            print(f"verified {doubled.nbytes} bytes", flush=True)


if __name__ == "__main__":
    main()
    # A worker logs its traffic when it is destroyed.
    ucxx.reset()
