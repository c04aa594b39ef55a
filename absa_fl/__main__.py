"""`python -m absa_fl`."""

from absa_fl.cli.main import main

main()
