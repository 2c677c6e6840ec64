"""Two nixl agents in two processes. One reads and writes the other's memory, and both check it."""

import multiprocessing

import numpy as np
from nixl_cu12 import nixl_agent

SIZES = [1, 1000, 70_001, 3_000_001]


def contents(seed):
    generator = np.random.default_rng(seed)
    return [generator.integers(256, size=size, dtype=np.uint8) for size in SIZES]


def register(agent, buffers):
    ranges = [(buffer.ctypes.data, buffer.nbytes, 0) for buffer in buffers]
    agent.register_memory([(*entry, "") for entry in ranges], "DRAM")
    return agent.get_xfer_descs(ranges, "DRAM")


def verify(buffers, seed):
    assert all(map(np.array_equal, buffers, contents(seed)))
    print(f"verified {sum(SIZES)} bytes", flush=True)


def target(pipe):
    agent, buffers = nixl_agent("target"), contents(1)
    descriptors = agent.get_serialized_descs(register(agent, buffers))
    pipe.send((agent.get_agent_metadata(), descriptors))
    while not agent.check_remote_xfer_done("initiator", b"WRITE"):
        pipe.poll(0.001)
    verify(buffers, 2)
    pipe.send("checked")
    pipe.recv()


def initiator(pipe):
    agent, buffers = nixl_agent("initiator"), contents(0)
    local = register(agent, buffers)
    metadata, descriptors = pipe.recv()
    agent.add_remote_agent(metadata)
    remote = agent.deserialize_descs(descriptors)

    def transfer(operation):
        handle = agent.initialize_xfer(operation, local, remote, "target", operation.encode())
        state = agent.transfer(handle)
        while state == "PROC":
            pipe.poll(0.001)
            state = agent.check_xfer_state(handle)
        assert state == "DONE", state
        agent.release_xfer_handle(handle)

    transfer("READ")
    verify(buffers, 1)
    for buffer, fresh in zip(buffers, contents(2)):
        buffer[:] = fresh
    transfer("WRITE")
    pipe.recv()
    agent.remove_remote_agent("target")
    pipe.send("done")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    peer = context.Process(target=target, args=(far,), daemon=True)
    peer.start()
    far.close()
    initiator(near)
    peer.join()
    assert peer.exitcode == 0
