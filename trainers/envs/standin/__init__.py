"""A stand-in for a Unity build: a scene or Gymnasium task, served over the ML-Agents protocol."""
