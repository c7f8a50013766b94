"""Tasks: running them on threads or on other machines, and keeping what they return."""
