"""`python -m isoline`."""

from isoline.pipeline.cli.main import main

if __name__ == "__main__":
    main()
