"""Connecting to workers, checking them, and planning their memory."""
