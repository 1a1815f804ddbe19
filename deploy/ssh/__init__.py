"""An SSH client that does what `ssh` would: `endpoint` says where to, `connect` logs in, `shell` runs commands."""

import logging

# Without a handler, paramiko's threads print tracebacks for errors that reach the caller anyway.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
