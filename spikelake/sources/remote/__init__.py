"""Reading files from a server or a folder alike, moving only the bytes that are asked for."""
