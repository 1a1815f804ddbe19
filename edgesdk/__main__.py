"""`python -m edgesdk` is the `edgesdk` command."""

from edgesdk.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
