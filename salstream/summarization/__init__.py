"""Video summarization: frame metrics, events, keyframes, highlights and the HTML report."""
