"""Numba kernels that step a world, and choose and learn as they go.

Values and policies come as (stages, S, A) arrays; a single table serves every stage. `seed` is the
generator's state, which is passed along by value so that it stays in a register.
"""
