"""Dialogues, scores, statistics and gates. Nothing here does I/O."""
