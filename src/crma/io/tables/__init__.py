"""Tables, from files or from memory: finding their header, and understanding their cells."""
