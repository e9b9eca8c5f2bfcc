"""Config files of every ML-Agents generation, read into one typed, frozen tree."""
