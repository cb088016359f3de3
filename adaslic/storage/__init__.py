"""Volumes, file formats, stores and run state. No algorithms."""
