"""What each page shows, read from one edition of the lake. Templates only lay it out."""
