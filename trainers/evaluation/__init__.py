"""Playing saved models, scoring them and matching them against each other."""
