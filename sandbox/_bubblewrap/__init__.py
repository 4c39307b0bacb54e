"""A local sandbox made of Linux namespaces, through the `bwrap` program."""
