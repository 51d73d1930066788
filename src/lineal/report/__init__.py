"""What people read: summary text, plots and the HTML page."""
