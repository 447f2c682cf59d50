"""Prints a table of sizes."""
