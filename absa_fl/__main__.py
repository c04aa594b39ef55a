"""`python -m absa_fl`."""

from absa_fl.cli import main

main()
