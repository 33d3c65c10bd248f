"""Running a method: compiled programs and their caches, fitting, and scoring in blocks."""
