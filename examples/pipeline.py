"""A two-stage pipeline: some blocks smooth the rows of a signal, while others measure the smoothed rows.

Rows pass through a small pool of buffers. One channel carries the full buffers' numbers forward, and another
carries the empty ones back. A send releases the buffer's contents to whoever receives its number.
"""

import numpy as np

import gpusync as gs

THREADS = 128


@gs.function
def receive_for_block(channel):
    message = gs.shared_array(1, gs.int32)
    if gs.thread_id() == 0:
        message[0] = channel.receive()
    gs.sync_threads()
    return message[0]


@gs.function
def send_for_block(channel, message):
    gs.sync_threads()  # Thread 0 releases only what it has been ordered after.
    if gs.thread_id() == 0:
        channel.send(message)


@gs.kernel
def stock(empty):
    for buffer in range(empty.capacity):
        empty.send(buffer)


@gs.kernel
def measure(signal, pool, row_of, full, empty, energy):
    """Even blocks produce and odd ones consume. Every buffer is in `empty` at the start, and at the end."""
    rows, length = signal.shape
    pair, pairs = gs.block_id() // 2, gs.num_blocks() // 2
    for row in range(pair, rows, pairs):
        if gs.block_id() % 2 == 0:
            buffer = receive_for_block(empty)
            for i in range(gs.thread_id(), length, gs.num_threads()):
                pool[buffer, i] = signal[row, i] + signal[row, min(i + 1, length - 1)]
            if gs.thread_id() == 0:
                row_of[buffer] = row
            send_for_block(full, buffer)
        else:
            buffer = receive_for_block(full)
            mine = gs.int64(0)
            for i in range(gs.thread_id(), length, gs.num_threads()):
                mine += gs.int64(pool[buffer, i]) * pool[buffer, i]
            mine = gs.block_sum(mine)
            if gs.thread_id() == 0:
                energy[row_of[buffer]] = mine
            send_for_block(empty, buffer)


def arguments(signal, buffers, device):
    full, empty = gs.Channel(gs.int32, buffers, device=device), gs.Channel(gs.int32, buffers, device=device)
    stock[1, 1](empty)
    return (
        gs.to_device(signal, device),
        gs.zeros((buffers, signal.shape[1]), gs.int32, device),
        gs.zeros(buffers, gs.int32, device),
        full,
        empty,
        gs.zeros(len(signal), gs.int64, device),
    )


def energies(signal, device, buffers=8):
    *inputs, energy = arguments(signal, buffers, device)
    # Producers and consumers wait for each other, so all must be resident.
    measure.configure(2 * min(device.multiprocessors, buffers), THREADS, device=device, cooperative=True)(
        *inputs, energy
    )
    return energy.numpy()


def energies_with_numpy(signal):
    smooth = signal.astype(np.int64) + np.append(signal[:, 1:], signal[:, -1:], axis=1)
    return (smooth**2).sum(axis=1)


def main():
    device = gs.devices()[0]
    signal = np.random.default_rng(0).integers(-1000, 1000, size=(500, 2000), dtype=np.int32)
    result = energies(signal, device)
    assert np.array_equal(result, energies_with_numpy(signal))
    print(f"row {result.argmax()} of {len(signal)} has the most energy, on {device}")


if __name__ == "__main__":
    main()
