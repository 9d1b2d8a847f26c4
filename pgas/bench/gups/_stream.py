"""RandomAccess's numbers: the powers of x, modulo x^64 + x^2 + x + 1 over GF(2)."""

POLYNOMIAL = 7  # less its highest term


def number_at(position: int) -> int:
    """What HPCC_starts gives, as an int64."""
    number = 1
    for bit in f"{position:b}":
        number = _multiply(number, number << int(bit))
    return number - (number >> 63 << 64)


def _multiply(left: int, right: int) -> int:
    product = 0
    for bit in f"{right:b}":
        product = (product << 1) ^ (left if bit == "1" else 0)
        if product >> 64:
            product ^= 1 << 64 | POLYNOMIAL
    return product
