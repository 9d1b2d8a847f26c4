"""This process's resident memory. As a program, it prints that of Python with NumPy alone."""


def peak() -> int:
    """Bytes, with shared pages and libraries counted in full."""
    with open("/proc/self/status") as status:
        [kibibytes] = (line.split()[1] for line in status if line.startswith("VmHWM:"))
    return int(kibibytes) * 1024


def forget_peak() -> None:
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")


if __name__ == "__main__":
    import numpy  # noqa: F401

    print(f'{{"bytes": {peak()}}}')
