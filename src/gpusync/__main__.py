"""`python -m gpusync` is the `gpusync` command."""

from gpusync.cli.main import app

app(prog_name="gpusync")
