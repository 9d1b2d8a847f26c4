"""Running a job by its plan, and deciding when and how it ends."""
