"""Finding the columns that identify people or things, and making the stand-ins that replace their cells."""
