"""The command line. Nothing else in olmkit prints.

`main` finds the command. Each module of `commands/` parses its arguments, with the shared ones
from `options`, calls the library, and passes the result to `printers/`. A command imports the
library only when it runs, so that `--help` and completion stay fast.
"""
