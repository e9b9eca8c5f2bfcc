"""Run Brainyard from a checkout; `python learn.py --help` lists the commands."""

from trainers.cli.main import main

if __name__ == "__main__":
    main()
