"""The Python API. It prints nothing: progress and warnings go to the logger `embedpipe`."""
