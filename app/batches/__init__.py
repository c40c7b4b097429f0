"""Request bodies, in any format, as validated numpy columns; and answers as bytes."""
