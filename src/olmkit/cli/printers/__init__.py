"""Results, findings and progress, as text and in the formats of CI systems.

Start with `output`, through which every line is printed.
"""
