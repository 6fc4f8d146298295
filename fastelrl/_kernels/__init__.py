"""Compiled loops. They trust their arguments: input is checked where it enters the package."""
