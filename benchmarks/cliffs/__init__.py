"""The parts of pgas_cliffs.py. A call is drawn as source text, so what is printed is what ran."""
