"""Starting, hearing and signalling the PEs of one host: this one, or another through its agent."""
