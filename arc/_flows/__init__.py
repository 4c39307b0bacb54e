"""Flows: tasks whose steps an author has written down. Nothing here loads until one is used."""
