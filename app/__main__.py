"""`python -m embercube`."""

from embercube.cli import main

main()
