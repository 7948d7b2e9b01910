"""The widget, and the HTML report."""
