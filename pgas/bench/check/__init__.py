"""A first look at a cluster: what each host uses, whether it all works, and how fast."""
