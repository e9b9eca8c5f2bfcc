"""Small built-in games that need no Unity."""
