"""Python's side of messages and remote calls, which are native/python/mail."""
