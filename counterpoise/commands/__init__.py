"""The subcommands.

All are imported for `--help`, so each imports NumPy, Beam and the like only when it runs.
"""
