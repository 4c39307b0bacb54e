"""Reading a table as a map's items, and writing its rows."""
