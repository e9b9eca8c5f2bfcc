"""What can play a behavior: a trainer's snapshot, a finished model, or random actions."""
