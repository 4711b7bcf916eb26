"""Shared landmarks: learning from the rows that several sources have in common."""
