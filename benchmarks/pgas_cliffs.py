"""Looks for cliffs: puts and gets, drawn at random from every form, that are slow for what they do.

A call's ratio is its time, over the time of the same NumPy statement on a private array plus that
of one plain 8-byte put. A call is printed as its pgas statement, its NumPy statement, and its
operands, whose functions are in cliffs/materials.py. The exit status is 1 if pgas refuses a call
or gives other data than NumPy. Run it on 2 PEs.
"""

import argparse
import json
import statistics
import sys

import numpy as np
from cliffs import calls, timing, trial

import pgas
from pgas_protocol.option_types import count_up_to


def spell(number: int, call: calls.Call, times: trial.Times) -> str:
    amounts = f"{times.pgas:,.0f} ns over {times.numpy:,.0f} + {times.plain_put:,.0f}"
    return f"{times.ratio:.2f} | call {number} | {amounts} | {call.spell()}"


def report(timed: list[tuple[int, calls.Call, trial.Times]], options: argparse.Namespace) -> None:
    timed = sorted(timed, key=lambda each: -each[2].ratio)
    ratios = [times.ratio for *_, times in timed]
    median, within = statistics.median(ratios), sum(ratio <= 2 for ratio in ratios) / len(ratios)
    lines = [spell(*each) for each in timed[: options.worst]]
    if options.json:
        figures = {"calls": len(ratios), "median": median, "within_2": within, "worst": ratios[0]}
        print(json.dumps(figures | ({"worst_calls": lines} if lines else {})))
    else:
        summary = f"median {median:.2f}, {within:.1%} within 2, worst {ratios[0]:.2f}"
        print(*lines, f"{len(ratios)} calls of seed {options.seed}: {summary}", sep="\n")


async def main(world: pgas.World, options: argparse.Namespace) -> bool:
    if world.n_pes != 2:
        raise SystemExit("run it on 2 PEs")
    ctx, word = world.context(), await world.zeros(1, np.int64)
    plain_put = timing.compile_loop("await word.put(1, 1, index=0)", {"word": word})
    timed, has_failed = [], False
    for number in options.only or range(options.calls):
        call = calls.draw(options.seed, number)
        outcome = await trial.run(world, call, ctx, plain_put)
        if isinstance(outcome, Exception):
            print(f"FAILED | call {number} | {outcome!r} | {call.spell()}", file=sys.stderr)
            has_failed = True
        elif outcome:
            timed.append((number, call, outcome))
    if timed:
        report(timed, options)
    return has_failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", metavar="S", type=int, default=0)
    parser.add_argument("--calls", metavar="N", type=count_up_to(10**7), default=2000)
    parser.add_argument("--worst", metavar="K", type=int, default=20, help="print this many calls")
    parser.add_argument("--only", metavar="CALL", type=int, nargs="+", help="run just these calls")
    parser.add_argument("--json", action="store_true", help="print one object")
    sys.exit(pgas.run(main, parser.parse_args()))
