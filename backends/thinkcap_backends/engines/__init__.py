"""One module or folder for each kind of engine, and what several of them share."""
