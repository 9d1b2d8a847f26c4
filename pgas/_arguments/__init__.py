"""Normal forms of arguments, and the wording of errors about them."""
