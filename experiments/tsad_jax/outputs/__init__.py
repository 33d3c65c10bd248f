"""Writing where users keep their own files too: what is ours, and changing it as a whole."""
