"""What `--olm v1` adds to the bundle commands. The rules marked `@v0_only` do not run with it.

`load.py` reads a bundle with v1's own refusals as its problems, `rules.py` and `diff.py` hold the
rules that only v1 has, and `render.py` is `olmkit bundle render`.
"""
