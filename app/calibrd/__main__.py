"""`python -m calibrd` is the `calibrd` command."""

from calibrd.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
