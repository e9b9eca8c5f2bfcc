"""Learning from recordings: reading them as experience, and cloning their actions."""
