"""Judges: each turns one reply into a verdict."""
