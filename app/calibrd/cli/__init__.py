"""The `calibrd` command, on top of the library and the client."""
