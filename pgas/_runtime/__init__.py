"""What a PE runs on: its node, the heap, the network and the progress loop."""
