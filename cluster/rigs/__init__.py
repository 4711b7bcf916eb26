"""Real parts for the tests to run on: hosts, an S3 server, SLURM and a small disk."""

import subprocess
from pathlib import Path

RECIPES = Path(__file__).resolve().parent.parent


def call(*command, env=None):
    """Run a short command that must succeed, and return its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, f"{words} failed:\n{done.stdout}{done.stderr}"
    return done.stdout
