"""A stand-in for a Unity build: any built-in scene, served over the real protocol."""
