"""Judging methods by simulation (`simulate`, `evaluate`), and launches by rehearsal (`power`)."""
