"""`python -m stream_cluster`."""

from stream_cluster.cli import main

if __name__ == "__main__":
    main()
