"""The games that can be trained on, behind one `Environment` protocol."""
