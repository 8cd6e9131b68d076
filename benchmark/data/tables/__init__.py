"""Reading a table as a data set. A data set of images never needs this package."""
