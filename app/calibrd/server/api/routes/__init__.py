"""A module for each family of routes. They only translate HTTP."""
