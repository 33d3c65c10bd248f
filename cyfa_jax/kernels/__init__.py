"""Code that exists only for speed. Each kernel is tested against its plain formula."""
