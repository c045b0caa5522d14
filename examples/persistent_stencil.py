"""Let heat spread over a plate for many steps in one launch, with a grid barrier between the steps."""

import numpy as np

import gpusync as gs

THREADS = 256


@gs.kernel
def diffuse(plates, barrier, steps):
    """`plates` holds two copies: each step reads one and writes the other. The edges keep their heat."""
    rows, columns = plates.shape[1] - 2, plates.shape[2] - 2
    for step in range(steps):
        old, new = plates[step % 2], plates[1 - step % 2]
        for cell in range(gs.global_id(), rows * columns, gs.num_blocks() * gs.num_threads()):
            y, x = cell // columns + 1, cell % columns + 1
            new[y, x] = (old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]) * 0.25
        barrier.sync()


def simulate(plate, steps, device):
    plates = gs.to_device(np.stack([plate, plate]), device)
    arguments = plates, gs.GridBarrier(device=device), steps
    fit = diffuse[1, THREADS].resident_blocks(*arguments)
    diffuse[min(fit, 4 * device.multiprocessors, plate.size // THREADS + 1), THREADS](*arguments)
    return plates.numpy()[steps % 2]


def simulate_with_numpy(plate, steps):
    plate = plate.copy()
    for _ in range(steps):
        plate[1:-1, 1:-1] = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) * 0.25
    return plate


def main():
    device = gs.devices()[0]
    plate = np.zeros((200, 300), np.float32)
    plate[0] = 100
    result = simulate(plate, 200, device)
    assert np.array_equal(result, simulate_with_numpy(plate, 200))
    print(f"after 200 steps on {device}, row 10 is at {result[10, 150]:.1f} degrees")


if __name__ == "__main__":
    main()
