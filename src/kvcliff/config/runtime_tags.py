"""The tags of john-rocky/coreai-models that kvcliff names. Runners read this, so it imports nothing."""

DEFAULT_REVISION = "0.2.9-zoo"
EARLIER_DEFAULT_REVISION = "0.2.0-zoo"  # has no guard, and calls an API that Xcode 27 dropped in beta 5
