"""`host:`. One ssh session carries this package, the bundle and one call of a runner.

The far side needs only Python 3.9, so everything here keeps to its standard library.
"""
