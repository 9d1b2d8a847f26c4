"""--chaos, --trace and the hang report."""
