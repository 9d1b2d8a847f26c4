"""The paragraphs that the docstrings of these functions have in common."""

SELECTION = """\
pe: The target's number in `a.team`.
index: An integer, a `slice`, or a tuple of those; by default, all of the target's part."""

ELEMENT = """\
pe: The target's number in `a.team`.
index: An integer for each axis. An array of one element needs none."""

CONDITION = """\
cmp: "==", "!=", "<", "<=", ">" or ">=".
index: An integer for each axis of this PE's part. An array of one element needs none."""

UNDER_WAY = "It returns once `value` may be reused. `quiet` or `barrier` completes it."

COLLECTIVE = "Every member calls it, in a kernel or as the team's method of the same name."

CHECKED = """\
It blocks, and Numba compiles it. A failed check writes nothing, and raises what the method
of the same name would: BoundsError, DTypeError, ShapeError, FreedError or PeerError."""
