"""The heavy operations one by one, against this machine's ceilings and OpenBLAS."""

from bench.measuring import KERNELS, output_of


def time_operations(kernel_set):
    def rows(choice):
        return [line.split("\t") for line in output_of(KERNELS, "cases", choice).splitlines()]

    print(f"{'operation':32}{kernel_set:>20}{'ceiling':>9}{'share':>7}{'against f32 on OpenBLAS':>25}")
    for (name, rate, ceiling, unit), (_, peer_rate, _, _) in zip(rows(kernel_set), rows("openblas"), strict=True):
        share = float(rate) / float(ceiling) if float(ceiling) else float("nan")
        print(f"{name:32}{rate:>12} {unit:7}{ceiling:>9}{share:7.0%}{float(rate) / float(peer_rate):24.2f}x")


def time_splitting(cores):
    """Each core's tasks run in turn and the slowest core counts, so this shows only how evenly the work divides."""
    print(f"{'operation':42}speed-up on {cores} simulated cores")
    for line in output_of(KERNELS, "split", cores).splitlines():
        print("{:42}{}x".format(*line.split("\t")))
