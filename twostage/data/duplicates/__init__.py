"""Finding one picture or one lesion twice from its pixels."""
