"""Collectives, as generators over a team's rounds.

A collective is a function that checks its arguments at once, and returns the steps that the
team's queue runs when its turn comes. The first step is always the same exchange of calls, so a
disagreement is found before members go different ways.
"""
