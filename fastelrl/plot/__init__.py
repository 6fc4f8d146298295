"""Matplotlib figures. Each function draws on the Axes it is given, or on new ones."""
