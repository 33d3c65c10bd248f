"""Code that exists only for speed. Each kernel stands beside its plain form."""
