"""The version of the runner protocol. It stands alone, since runners read it where pydantic is missing."""

PROTOCOL = 1
