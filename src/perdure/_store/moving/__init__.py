"""Whole stores on the move: export and import, migration, and rescue from other programs."""
