"""Reading what users give (folders, images and tables), and writing what they get."""
