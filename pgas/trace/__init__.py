"""`python -m pgas.trace FILE` sums up and draws what `pgasrun --trace FILE` has written."""
