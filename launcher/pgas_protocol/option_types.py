"""Types for argparse."""

import argparse
from collections.abc import Callable


def count_up_to(most: int, subject: str = "must be a whole number") -> Callable[[str], int]:
    """An argparse type. `subject` starts its complaint, which goes on "from 1 to ..."."""

    def parse_count(text: str) -> int:
        try:
            count = int(text)
        except ValueError:
            count = 0
        if not 1 <= count <= most:
            raise argparse.ArgumentTypeError(f"{subject} from 1 to {most}, not {text!r}")
        return count

    return parse_count


def parsed_by(parse: Callable[[str], object]) -> Callable[[str], object]:
    """An argparse type that keeps the words of a ValueError, which argparse would replace."""

    def check(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check
