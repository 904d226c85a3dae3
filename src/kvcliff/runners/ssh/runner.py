"""`host: NAME`: any other runner, on another machine."""

import json
import sys

from kvcliff.core.errors import KvcliffError, NotNow
from kvcliff.runners.ssh.client import call_on_host


def main() -> int:
    """Passes this call on to the host, and gives the exit status of the runner there."""
    options, *arguments = sys.argv[1:]
    try:
        status = call_on_host(json.loads(options), arguments)
    except KvcliffError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except OSError as error:  # this machine's trouble, which must not be filed as the device's
        print(f"{error}. Fix that and run again.", file=sys.stderr)
        return NotNow.exit_code
    if status < 0:
        print(f"On the host, the runner was killed by signal {-status}.", file=sys.stderr)
        return 128 - status
    return status


if __name__ == "__main__":
    sys.exit(main())
