"""The `tsad` command, and nothing that Python users also need."""
