"""A project with dependencies of a usual size."""
