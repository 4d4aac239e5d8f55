"""The library's entry points. Only this package puts the engine, the kinds of data and the tools together."""

import sigmaspace.api.built_in  # noqa: F401
