from tests.stream.shards import *  # noqa: F403
