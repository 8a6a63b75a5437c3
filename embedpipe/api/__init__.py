"""The Python front. It prints nothing: notes and warnings go to the logger `embedpipe`."""
