"""`arc view`: the modules here turn the store into JSON, and `page/` draws it."""
