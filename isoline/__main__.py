"""`python -m isoline`."""

from isoline.pipeline.cli import main

if __name__ == "__main__":
    main()
