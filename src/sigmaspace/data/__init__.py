"""The interfaces between data and a model: data sets, sources, codecs and conditioners. It reads no files."""
