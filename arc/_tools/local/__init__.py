"""The tools that work on this machine: files and a shell."""
